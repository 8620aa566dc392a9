// In a job, the gradient of a pooled bag goes to its keys without being spread over its ids.
#include "paddle/passes/fusion/fuse.h"
#include "paddle/passes/fusion/fused_pooling.h"

namespace sparsefluid {

void FusePushes(Dataflow& flow) {
  for (Dataflow::Position at = 0; at < flow.size(); ++at) {
    if (flow.op(at).type != "sum_by_key") continue;
    OpDesc& sum = flow.Edit(at);
    sum.attrs.erase("pooling");
    sum.attrs.erase("weights_at");
    for (size_t i = 0; std::string & grad : sum.inputs.at("Grads")) {
      const OpDesc lookup{"", {{"Ids", {sum.inputs.at("Positions")[i++]}}}};
      const std::optional<Dataflow::Position> spread = flow.SourceOf(grad);
      const OpDesc* const pool = spread ? &flow.op(*spread) : nullptr;
      const bool absorbs = pool != nullptr && IsGradientOfA(OpFamily::kPooling, *pool) &&
                           !pool->inputs.contains("Values") && CanAbsorb(flow, lookup, *pool) &&
                           flow.IsAssignedOnce(InputOf(*pool, "Out@GRAD"));
      AppendPooling(sum, absorbs ? pool : nullptr);
      if (!absorbs) continue;
      grad = InputOf(*pool, "Out@GRAD");
      flow.Erase(*spread);
    }
  }
}

}  // namespace sparsefluid
