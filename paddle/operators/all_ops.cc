#include "paddle/framework/op_registry.h"

namespace sparsefluid {
namespace operators {

using Registration = void(OpRegistry&);
Registration RegisterActivationOps, RegisterAdagrad, RegisterAdam, RegisterClip, RegisterConcat,
    RegisterConcatRows, RegisterCreateTable, RegisterCrossEntropy, RegisterElementwiseOps,
    RegisterFillConstant, RegisterFillZerosLike, RegisterFusedLookup,
    RegisterGetTensorFromSelectedRows, RegisterLookupSparseTable, RegisterLookupTable,
    RegisterMatmul, RegisterMean, RegisterMul, RegisterRandomOps, RegisterReduceSum,
    RegisterReshape2, RegisterScale, RegisterSequencePool, RegisterSgd,
    RegisterSigmoidCrossEntropyWithLogits, RegisterSoftmax, RegisterSplitSelectedRows,
    RegisterSquareErrorCost, RegisterSum;

}  // namespace operators

void RegisterBuiltinOps(OpRegistry& ops) {
  operators::RegisterActivationOps(ops);
  operators::RegisterAdagrad(ops);
  operators::RegisterAdam(ops);
  operators::RegisterClip(ops);
  operators::RegisterConcat(ops);
  operators::RegisterConcatRows(ops);
  operators::RegisterCreateTable(ops);
  operators::RegisterCrossEntropy(ops);
  operators::RegisterElementwiseOps(ops);
  operators::RegisterFillConstant(ops);
  operators::RegisterFillZerosLike(ops);
  operators::RegisterFusedLookup(ops);
  operators::RegisterGetTensorFromSelectedRows(ops);
  operators::RegisterLookupSparseTable(ops);
  operators::RegisterLookupTable(ops);
  operators::RegisterMatmul(ops);
  operators::RegisterMean(ops);
  operators::RegisterMul(ops);
  operators::RegisterRandomOps(ops);
  operators::RegisterReduceSum(ops);
  operators::RegisterReshape2(ops);
  operators::RegisterScale(ops);
  operators::RegisterSequencePool(ops);
  operators::RegisterSgd(ops);
  operators::RegisterSigmoidCrossEntropyWithLogits(ops);
  operators::RegisterSoftmax(ops);
  operators::RegisterSplitSelectedRows(ops);
  operators::RegisterSquareErrorCost(ops);
  operators::RegisterSum(ops);
}

}  // namespace sparsefluid
