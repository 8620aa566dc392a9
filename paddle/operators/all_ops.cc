#include "paddle/framework/schema/op_registry.h"

namespace sparsefluid {
namespace operators {

using Registration = void(OpRegistry&);
Registration RegisterAccuracy, RegisterActivationOps, RegisterAdagrad, RegisterAdam, RegisterCast,
    RegisterCheckGradient, RegisterClearIf, RegisterClip, RegisterConcat, RegisterConcatRows,
    RegisterCountNumbers, RegisterCreateTable, RegisterCrossEntropy, RegisterDropout,
    RegisterElementwiseOps, RegisterExchange, RegisterFillConstant, RegisterFillZerosLike,
    RegisterFtrl, RegisterFusedLookup, RegisterGather, RegisterGetTensorFromSelectedRows,
    RegisterIncrement, RegisterLayerNorm, RegisterLookupSparseTable, RegisterLookupTable,
    RegisterMaskedFill, RegisterMatmul, RegisterMean, RegisterMomentum, RegisterMul,
    RegisterNormOps, RegisterPullRows, RegisterRandomOps, RegisterReduceOps, RegisterReshape2,
    RegisterRouteIds, RegisterSampleByCountOps, RegisterSampledSoftmax, RegisterScale,
    RegisterSearchTopK, RegisterSequenceConv, RegisterSequenceExpand, RegisterSequenceMask,
    RegisterSequencePool, RegisterSequenceSoftmax, RegisterSgd,
    RegisterSigmoidCrossEntropyWithLogits, RegisterSlice, RegisterSoftmax,
    RegisterSoftmaxWithCrossEntropy, RegisterSplit, RegisterSplitByPartition,
    RegisterSplitSelectedRows, RegisterSquareErrorCost, RegisterSquaredL2Norm, RegisterSum,
    RegisterSumAndSquares, RegisterTopK, RegisterTranspose2;

}  // namespace operators

void RegisterBuiltinOps(OpRegistry& ops) {
  operators::RegisterAccuracy(ops);
  operators::RegisterActivationOps(ops);
  operators::RegisterAdagrad(ops);
  operators::RegisterAdam(ops);
  operators::RegisterCast(ops);
  operators::RegisterCheckGradient(ops);
  operators::RegisterClearIf(ops);
  operators::RegisterClip(ops);
  operators::RegisterConcat(ops);
  operators::RegisterConcatRows(ops);
  operators::RegisterCountNumbers(ops);
  operators::RegisterCreateTable(ops);
  operators::RegisterCrossEntropy(ops);
  operators::RegisterDropout(ops);
  operators::RegisterElementwiseOps(ops);
  operators::RegisterExchange(ops);
  operators::RegisterFillConstant(ops);
  operators::RegisterFillZerosLike(ops);
  operators::RegisterFtrl(ops);
  operators::RegisterFusedLookup(ops);
  operators::RegisterGather(ops);
  operators::RegisterGetTensorFromSelectedRows(ops);
  operators::RegisterIncrement(ops);
  operators::RegisterLayerNorm(ops);
  operators::RegisterLookupSparseTable(ops);
  operators::RegisterLookupTable(ops);
  operators::RegisterMaskedFill(ops);
  operators::RegisterMatmul(ops);
  operators::RegisterMean(ops);
  operators::RegisterMomentum(ops);
  operators::RegisterMul(ops);
  operators::RegisterNormOps(ops);
  operators::RegisterPullRows(ops);
  operators::RegisterRandomOps(ops);
  operators::RegisterReduceOps(ops);
  operators::RegisterReshape2(ops);
  operators::RegisterRouteIds(ops);
  operators::RegisterSampleByCountOps(ops);
  operators::RegisterSampledSoftmax(ops);
  operators::RegisterScale(ops);
  operators::RegisterSearchTopK(ops);
  operators::RegisterSequenceConv(ops);
  operators::RegisterSequenceExpand(ops);
  operators::RegisterSequenceMask(ops);
  operators::RegisterSequencePool(ops);
  operators::RegisterSequenceSoftmax(ops);
  operators::RegisterSgd(ops);
  operators::RegisterSigmoidCrossEntropyWithLogits(ops);
  operators::RegisterSlice(ops);
  operators::RegisterSoftmax(ops);
  operators::RegisterSoftmaxWithCrossEntropy(ops);
  operators::RegisterSplit(ops);
  operators::RegisterSplitByPartition(ops);
  operators::RegisterSplitSelectedRows(ops);
  operators::RegisterSquareErrorCost(ops);
  operators::RegisterSquaredL2Norm(ops);
  operators::RegisterSum(ops);
  operators::RegisterSumAndSquares(ops);
  operators::RegisterTopK(ops);
  operators::RegisterTranspose2(ops);
}

}  // namespace sparsefluid
