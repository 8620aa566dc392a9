// The attributes that place the windows of conv2d and pool2d.
#pragma once

#include <array>

#include "paddle/kernels/math/image/windows.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {

using HeightAndWidth = std::array<int64_t, 2>;

OpSchema& AddWindowAttrs(OpSchema& schema);

// Reads an attribute that must hold two positive numbers.
HeightAndWidth PositivePair(const OpContext& c, Key attr);

// Checks the attributes, and that a window fits in the images. A count is kUnknown where the size
// is. With `keeps_partial`, a last window that overhangs the padding is kept.
kernels::ImageWindows PlaceWindows(const OpContext& c, const Argument& images,
                                   HeightAndWidth lengths, HeightAndWidth dilations,
                                   bool keeps_partial);

// Throws unless the attribute `data_format` puts the channels first.
void RequireChannelsFirst(const OpContext& c);

}  // namespace sparsefluid::operators
