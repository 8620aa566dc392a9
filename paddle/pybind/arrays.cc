#include "paddle/pybind/arrays.h"

#include <array>

#include "paddle/platform/gpu.h"

namespace sparsefluid::pybind {
namespace {

// In the order of DType.
constexpr std::array<nb::dlpack::dtype, kDTypeCount> kDLPackTypes = {
    nb::dtype<float>(), nb::dtype<double>(), nb::dtype<int32_t>(), nb::dtype<int64_t>(),
    nb::dtype<uint64_t>()};

[[noreturn]] void FailOnArray(nb::handle array) {
  const nb::object dtype = nb::getattr(array, "dtype", nb::none());
  Fail("expected a dense array of float32, float64, int32, int64 or uint64, not ",
       nb::type_name(array.type()).c_str(),
       dtype.is_none() ? "" : Str(" of ", nb::str(dtype).c_str()));
}

template <class Framework>
nb::object Export(const Tensor& tensor) {
  Require(tensor.defined(), "the tensor has no value");
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  std::array<size_t, Dims::kMaxRank> shape{};
  std::copy(tensor.dims().begin(), tensor.dims().end(), shape.begin());
  const Place place = tensor.place();
  return nb::cast(nb::ndarray<Framework>(
      tensor.raw(), tensor.dims().rank(), shape.data(), owner, nullptr,
      kDLPackTypes[static_cast<int>(tensor.dtype())],
      place.is_cpu() ? nb::device::cpu::value : nb::device::cuda::value, place.index));
}

}  // namespace

Tensor BorrowArray(nb::handle array) {
  using Array = nb::ndarray<nb::ro, nb::c_contig>;
  const auto held = std::make_shared<Array>();
  if (!nb::try_cast(array, *held)) FailOnArray(array);
  const auto* type = std::find(kDLPackTypes.begin(), kDLPackTypes.end(), held->dtype());
  if (type == kDLPackTypes.end()) FailOnArray(array);

  const int device = held->device_type();
  const bool on_gpu =
      device == nb::device::cuda::value || device == nb::device::cuda_managed::value;
  Require(on_gpu || device == nb::device::cpu::value || device == nb::device::cuda_host::value,
          "the array is on a device that is neither the CPU nor CUDA");
  const Dims dims =
      held->ndim() > 0 ? Dims(held->shape_ptr(), held->shape_ptr() + held->ndim()) : Dims{1};
  return Tensor::Borrow(held, held->data(),
                        on_gpu ? Place{DeviceKind::kCuda, held->device_id()} : CPUPlace(),
                        static_cast<DType>(type - kDLPackTypes.begin()), dims);
}

nb::object ToNumpy(const Tensor& tensor) {
  nb::object array =
      Export<nb::numpy>(tensor.place().is_cpu() ? tensor : tensor.CopyTo(CPUPlace()));
  // 64-bit integers arrive as `longlong`, whose scalars are not instances of numpy.int64.
  return IsFloat(tensor.dtype()) ? array : array.attr("view")(ToString(tensor.dtype()));
}

nb::object ToDLPack(const Tensor& tensor) {
  // A copy into it may still be queued, and the reader's stream need not wait for ours.
  const PlaceGuard guard(tensor.place());
  if (!tensor.place().is_cpu()) gpu::Wait();
  return Export<nb::array_api>(tensor);
}

}  // namespace sparsefluid::pybind
