#include "paddle/operators/image/window_attrs.h"

#include <algorithm>

namespace sparsefluid::operators {

OpSchema& AddWindowAttrs(OpSchema& schema) {
  return schema.Attr("strides", std::vector<int32_t>{1, 1}, "Down and across.")
      .Attr("paddings", std::vector<int32_t>{0, 0},
            "[top and bottom, left and right], or [top, bottom, left, right].")
      .Attr("padding_algorithm", std::string("EXPLICIT"),
            "Or, in place of paddings: VALID for none, or SAME for ceil(size / stride) windows.")
      .Attr("data_format", std::string("NCHW"), "Must be NCHW.")
      .Ignores({"is_test"});
}

HeightAndWidth PositivePair(const OpContext& c, Key attr) {
  const auto& pair = c.Attr<std::vector<int32_t>>(attr);
  Require(pair.size() == 2 && pair[0] > 0 && pair[1] > 0, attr.text(),
          " must be two positive numbers, not [", Join(pair), "]");
  return {pair[0], pair[1]};
}

kernels::ImageWindows PlaceWindows(const OpContext& c, const Argument& images,
                                   HeightAndWidth lengths, HeightAndWidth dilations,
                                   bool keeps_partial) {
  const HeightAndWidth strides = PositivePair(c, "strides");
  const auto& paddings = c.Attr<std::vector<int32_t>>("paddings");
  Require((paddings.size() == 2 || paddings.size() == 4) && std::ranges::min(paddings) >= 0,
          "paddings must be two or four numbers, none negative, not [", Join(paddings), "]");
  const std::string& algorithm = c.Attr<std::string>("padding_algorithm");
  Require(algorithm == "EXPLICIT" || algorithm == "SAME" || algorithm == "VALID",
          "padding_algorithm must be EXPLICIT, SAME or VALID, not \"", algorithm, "\"");
  Require(algorithm != "SAME" || dilations == HeightAndWidth{1, 1},
          "Fluid ignores a dilation with SAME padding; give the padding as numbers");

  const auto place = [&](size_t axis) {
    kernels::WindowAxis along{images.meta.dims[static_cast<int>(2 + axis)], kUnknown, lengths[axis],
                              strides[axis], dilations[axis]};
    if (along.size == kUnknown) return along;
    const int64_t extent = (along.length - 1) * along.dilation + 1;
    int64_t padding = 0;
    if (algorithm == "SAME") {
      padding =
          std::max<int64_t>(RoundUp(along.size, along.stride) - along.stride + extent, along.size) -
          along.size;
      along.before = padding / 2;
    } else if (algorithm == "EXPLICIT") {
      const bool is_even = paddings.size() == 2;
      along.before = paddings[is_even ? axis : 2 * axis];
      padding = along.before + paddings[is_even ? axis : 2 * axis + 1];
    }
    const int64_t room = along.size + padding - extent + (keeps_partial ? along.stride - 1 : 0);
    Require(along.size > 0 && room >= 0, images, " has shape ", images.meta.dims,
            ", which with its padding is too small for a window that is ", extent,
            axis == 0 ? " high" : " wide");
    along.count = room / along.stride + 1;
    return along;
  };
  return {place(0), place(1)};
}

void RequireChannelsFirst(const OpContext& c) {
  const std::string& format = c.Attr<std::string>("data_format");
  Require(format == "NCHW" || format == "AnyLayout", "data_format must be NCHW, not \"", format,
          "\"; transpose the images");
}

}  // namespace sparsefluid::operators
