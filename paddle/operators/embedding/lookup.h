// What lookup_table, lookup_sparse_table and concat_rows share: one shape rule and one gradient.
#pragma once

#include "paddle/operators/op.h"

namespace sparsefluid::operators {

// Declares the attributes that PaddingOf reads.
OpSchema& AddPaddingAttrs(OpSchema& schema);
kernels::Padding PaddingOf(const OpContext& c);

// Out has the shape of Ids, less a final 1 if asked, with W's width appended.
void InferLookup(InferContext& c, bool drop_final_one);

// Out is the rows of W that Ids names. With `absent_is_zero`, a table's absent keys are no error.
void RunLookup(KernelContext& c, bool absent_is_zero);

// Registers "<type>_grad" for an op with the slots W, Ids and Out.
void AddLookupGradient(OpRegistry& ops, OpSchema& schema);

}  // namespace sparsefluid::operators
