// The elementwise calls of neighbouring ops, held back so that one kernel can make them all.
//
// Each op runs as usual, with its own checks, and gets tensors that have not been written yet. A
// result that no tensor refers to when the chain runs is never written to memory.
#pragma once

#include <vector>

#include "paddle/framework/runtime/step.h"
#include "paddle/kernels/math/numbers/chain.h"

namespace sparsefluid {

// Destroying a chain drops the calls that it has not made.
class ElementwiseChain {
 public:
  explicit ElementwiseChain(Step& step) : step_(step) {}
  ElementwiseChain(const ElementwiseChain&) = delete;
  ElementwiseChain& operator=(const ElementwiseChain&) = delete;
  ~ElementwiseChain() { step_.set_chain(nullptr); }

  // Whether a call with this result, of floats, is quicker in a chain.
  static bool Suits(const Tensor& out);

  // Holds back a call whose result suits a chain, and whose layout a link can have.
  void Add(const kernels::ChainLink::Formula& formula, const kernels::Broadcast& layout,
           const Tensor& x, const Tensor& y, const Tensor& out);

  bool WillWrite(const Tensor& tensor) const;

  // While it lives, launches go ahead of the chain, unless the chain has yet to write x or y. Those
  // launches may read nothing else, and write only to new memory. The chain may be null.
  class Overtaking {
   public:
    Overtaking(ElementwiseChain* chain, const Tensor& x, const Tensor& y) {
      if (chain == nullptr || chain->links_.empty() || chain->WillWrite(x) || chain->WillWrite(y))
        return;
      waiting_ = chain;
      chain->step_.set_chain(nullptr);
    }
    Overtaking(const Overtaking&) = delete;
    Overtaking& operator=(const Overtaking&) = delete;
    ~Overtaking() {
      if (waiting_ != nullptr) waiting_->step_.set_chain(waiting_);
    }

   private:
    ElementwiseChain* waiting_ = nullptr;
  };

  // Makes the calls that are held back.
  void Run() {
    if (!links_.empty()) RunLinks();
  }

 private:
  bool CanJoin(const Tensor& x, const Tensor& y, const Tensor& out) const;
  kernels::ChainLink::Numbers Hold(const Tensor& operand);
  void ReleaseUnwantedResults();
  void PlaceResults();
  void RunLinks();

  Step& step_;
  // Until PlaceResults, the slot of a result is the number of the link that writes it.
  std::vector<kernels::ChainLink> links_;
  std::vector<Tensor> results_;   // Of each link. One that only links read has no memory.
  std::vector<Tensor> operands_;  // Those from outside the chain, which must stay alive.
};

}  // namespace sparsefluid
