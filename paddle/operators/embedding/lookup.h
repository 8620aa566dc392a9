// What lookup_table, lookup_sparse_table and concat_rows share: one shape rule and one gradient.
#pragma once

#include "paddle/operators/common/found_rows.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {

// What a lookup does with a key that its table lacks.
OpSchema& AddAbsentKeyAttrs(OpSchema& schema);
OpSchema& AddPaddingAttrs(OpSchema& schema);

// The lookup of the slot Ids in the slot W, as those attributes configure it. Without the first
// set, the caller says what an absent key does.
Query QueryOf(const OpContext& c);
Query QueryOf(const OpContext& c, Absent absent);

// The rows of `w` for dense ids: their shape, less a final 1 if asked, with the width appended.
VarMeta LookupMeta(const VarMeta& w, const VarMeta& ids, bool drop_final_one);
void InferLookup(InferContext& c, bool drop_final_one);

// Sets Out.
void RunLookup(KernelContext& c, const Query& query);

// Registers "<type>_grad" for an op with the slots W, Ids and Out.
void AddLookupGradient(OpRegistry& ops, OpSchema& schema);

}  // namespace sparsefluid::operators
