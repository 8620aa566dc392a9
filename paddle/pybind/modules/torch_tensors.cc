#include "paddle/pybind/modules/torch_tensors.h"

#include "paddle/pybind/arrays.h"

namespace sparsefluid::pybind {
namespace {

constexpr const char* kCapsuleName = "dltensor";

// They are never released, since the interpreter may have ended by then.
struct TorchFunctions {
  nb::handle tensor_type, to_dlpack, from_dlpack, is_neg;
} torch_functions;

// DLPack's DLManagedTensor, with what it points to.
struct ExportedTensor {
  nb::dlpack::dltensor view;
  void* manager = nullptr;
  void (*deleter)(ExportedTensor*) = [](ExportedTensor* self) { delete self; };
  Tensor tensor;
  Dims strides;
};

nb::dlpack::dtype DLPackTypeOf(DType dtype) {
  const auto code = IsFloat(dtype)            ? nb::dlpack::dtype_code::Float
                    : dtype == DType::kUInt64 ? nb::dlpack::dtype_code::UInt
                                              : nb::dlpack::dtype_code::Int;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * SizeOf(dtype)), 1};
}

nb::object PlainCopyOf(nb::handle tensor) {
  return tensor.attr("detach")().attr("resolve_neg")().attr("contiguous")();
}

}  // namespace

void UseTorch(nb::handle tensor_type, nb::handle to_dlpack, nb::handle from_dlpack) {
  torch_functions = {tensor_type.inc_ref(), to_dlpack.inc_ref(), from_dlpack.inc_ref(),
                     nb::object(tensor_type.attr("is_neg")).release()};
}

TorchView::TorchView(nb::object capsule)
    : capsule_(std::move(capsule)),
      tensor_(
          static_cast<nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule_.ptr(), kCapsuleName))) {
  if (tensor_ == nullptr) throw nb::python_error();
}

std::optional<TorchView> TorchView::Of(nb::handle tensor) try {
  if (!tensor.type().is(torch_functions.tensor_type) ||
      torch_functions.is_neg(tensor).ptr() == Py_True) {
    return std::nullopt;
  }
  const TorchView view(torch_functions.to_dlpack(tensor));
  if (view.rank() >= Dims::kMaxRank || (view.tensor_->data == nullptr && view.dims().numel() > 0))
    return std::nullopt;
  return view;
} catch (const nb::python_error& error) {  // It is nested, or sparse, or has no memory.
  if (!error.matches(PyExc_Exception)) throw;
  return std::nullopt;
}

TorchView TorchView::RowsOf(nb::handle tensor) {
  const std::optional<TorchView> view = Of(tensor);
  if (view && view->IsContiguousFrom(view->rank() == 2 ? 1 : 0)) return *view;
  return TorchView(torch_functions.to_dlpack(PlainCopyOf(tensor)));
}

std::optional<Place> TorchView::place() const {
  const auto [type, index] = tensor_->device;
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value) return CPUPlace();
  if (type == nb::device::cuda::value) return Place{DeviceKind::kCuda, index};
  return std::nullopt;
}

bool TorchView::Holds(DType dtype) const { return tensor_->dtype == DLPackTypeOf(dtype); }

int64_t TorchView::row_stride() const {
  return rank() == 2 && tensor_->strides != nullptr && size(0) > 1 ? tensor_->strides[0]
                                                                   : size(rank() - 1);
}

bool TorchView::IsContiguousFrom(int first_axis) const {
  if (tensor_->strides == nullptr) return true;
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= first_axis; expected *= size(axis--)) {
    if (size(axis) > 1 && tensor_->strides[axis] != expected) return dims().numel() == 0;
  }
  return true;
}

Tensor BorrowTorch(nb::handle tensor) {
  const bool is_plain = torch_functions.is_neg(tensor).ptr() == Py_False &&
                        tensor.attr("is_contiguous")().ptr() == Py_True;
  return BorrowArray(
      torch_functions.to_dlpack(is_plain ? nb::borrow(tensor) : PlainCopyOf(tensor)));
}

nb::object ToTorch(const Tensor& tensor) {
  auto exported = std::make_unique<ExportedTensor>();
  const Dims& dims = (exported->tensor = tensor).dims();
  for (int axis = 0; axis < dims.rank(); ++axis)
    exported->strides.Append(dims.Product(axis + 1, dims.rank()));
  const Place place = tensor.place();
  exported->view = {
      tensor.raw(),
      {place.is_cpu() ? nb::device::cpu::value : nb::device::cuda::value, place.index},
      dims.rank(),
      DLPackTypeOf(tensor.dtype()),
      const_cast<int64_t*>(dims.begin()),
      &exported->strides[0]};
  const auto drop_unless_taken = [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kCapsuleName) == 0) return;
    delete static_cast<ExportedTensor*>(PyCapsule_GetPointer(capsule, kCapsuleName));
  };
  const nb::object capsule =
      nb::steal(PyCapsule_New(exported.get(), kCapsuleName, drop_unless_taken));
  if (!capsule.is_valid()) throw nb::python_error();
  std::ignore = exported.release();
  return torch_functions.from_dlpack(capsule);
}

}  // namespace sparsefluid::pybind
