#include "paddle/framework/runtime/elementwise_chain.h"

#include <algorithm>
#include <array>
#include <bit>

#include "paddle/kernels/dense_kernels.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid {
namespace {

using kernels::ChainLink;

// A link by itself has nothing to gain, so it goes to the kernel that is made for it.
template <class T>
void RunLinksAs(const kernels::Backend& backend, Span<const ChainLink> links) {
  const kernels::DenseKernels<T>& dense = *backend.of<T>().dense;
  if (links.size > 1) return dense.RunChain(links);
  const ChainLink& link = links[0];
  const Span<const T> x{static_cast<const T*>(link.x.data), link.layout.count};
  const auto* const y = static_cast<const T*>(link.y.data);
  auto* const out = static_cast<T*>(link.out.data);
  if (out == nullptr) return;
  if (const auto* unary = std::get_if<kernels::UnaryFormula>(&link.formula)) {
    dense.Map(*unary, x, out);
  } else if (const auto* gradient = std::get_if<kernels::GradientOf>(&link.formula)) {
    dense.MapGradient(gradient->formula, x, y, out);
  } else {
    dense.Zip(std::get<kernels::BinaryFormula>(link.formula), link.layout, x.data, y, out);
  }
}

}  // namespace

// On the CPU a chain saves parallel loops and traffic with memory, which small tensors do not have.
// On CUDA it saves launches, but each thread picks each formula anew, which large ones would feel.
bool ElementwiseChain::Suits(const Tensor& out) {
  if (out.place().is_cpu()) return out.bytes() > PieceFor(1);
  return 0 < out.numel() && out.numel() <= 1 << 20;
}

void ElementwiseChain::Add(const ChainLink::Formula& formula, const kernels::Broadcast& layout,
                           const Tensor& x, const Tensor& y, const Tensor& out) {
  if (!CanJoin(x, y, out)) Run();
  ReleaseUnwantedResults();
  links_.push_back({formula, layout, Hold(x), Hold(y), {.slot = static_cast<int>(links_.size())}});
  results_.push_back(out);
}

bool ElementwiseChain::WillWrite(const Tensor& tensor) const {
  return std::ranges::any_of(results_,
                             [&](const Tensor& result) { return result.SharesMemoryWith(tensor); });
}

bool ElementwiseChain::CanJoin(const Tensor& x, const Tensor& y, const Tensor& out) const {
  if (links_.empty() || links_.size() == ChainLink::kMostInChain) return false;
  const auto is_part_of_result = [&](const Tensor& operand) {
    return std::ranges::any_of(results_, [&](const Tensor& result) {
      return result.SharesMemoryWith(operand) && operand.numel() != result.numel();
    });
  };
  return out.numel() == results_[0].numel() && out.dtype() == results_[0].dtype() &&
         !is_part_of_result(x) && !is_part_of_result(y);
}

ChainLink::Numbers ElementwiseChain::Hold(const Tensor& operand) {
  const auto result = std::ranges::find(results_, operand.raw(), &Tensor::raw);
  if (result != results_.end()) return {.slot = static_cast<int>(result - results_.begin())};
  return {.data = operands_.emplace_back(operand).raw()};
}

// Their memory can then hold later results, as it would without a chain.
void ElementwiseChain::ReleaseUnwantedResults() {
  for (Tensor& result : results_) {
    if (result.is_sole_owner()) result.ReleaseMemory();
  }
}

// A slot is used again after its last reader, so that a chain needs little of the cache.
void ElementwiseChain::PlaceResults() {
  std::array<size_t, ChainLink::kMostInChain> last_reader{};
  for (size_t i = 0; i < links_.size(); ++i) {
    for (const ChainLink::Numbers& operand : {links_[i].x, links_[i].y}) {
      if (operand.data == nullptr) last_reader[operand.slot] = i;
    }
  }
  uint32_t taken = 0;
  for (size_t i = 0; i < links_.size(); ++i) {
    for (ChainLink::Numbers* operand : {&links_[i].x, &links_[i].y}) {
      if (operand->data != nullptr) continue;
      const bool is_last = last_reader[operand->slot] == i;
      *operand = links_[operand->slot].out;
      if (is_last && operand->data == nullptr) taken &= ~(1U << operand->slot);
    }
    links_[i].out = {results_[i].raw(), results_[i].defined() ? 0 : std::countr_one(taken)};
    if (!results_[i].defined()) taken |= 1U << links_[i].out.slot;
  }
}

void ElementwiseChain::RunLinks() {
  ReleaseUnwantedResults();
  PlaceResults();
  if (results_[0].dtype() == DType::kFloat32) {
    RunLinksAs<float>(step_.backend(), SpanOf(links_));
  } else {
    RunLinksAs<double>(step_.backend(), SpanOf(links_));
  }
  links_.clear();
  results_.clear();
  operands_.clear();
}

}  // namespace sparsefluid
