#include "paddle/data/slot_text.h"

#include "tests/fuzz/fuzz.h"

// The first byte chooses the variables. Text that parses must give tensors that fit their LoD, and
// records that a selection of all of them reproduces.
void sparsefluid::Fuzz(const std::string& bytes) {
  if (bytes.empty()) return;
  const std::vector<VarDesc> all{{"ids", VarKind::kLoDTensor, DType::kInt64, {-1, 1}, 1},
                                 {"dense", VarKind::kLoDTensor, DType::kFloat32, {-1, 2}, 0},
                                 {"pairs", VarKind::kLoDTensor, DType::kFloat64, {-1, 2}, 1},
                                 {"label", VarKind::kLoDTensor, DType::kInt32, {-1}, 0}};
  std::vector<VarDesc> chosen;
  for (size_t i = 0; i < all.size(); ++i) {
    if ((bytes[0] >> i & 1) != 0) chosen.push_back(all[i]);
  }
  if (chosen.empty()) return;
  const data::SlotFormat format(chosen);
  const std::vector<char> text(bytes.begin() + 1, bytes.end());  // No terminator hides an overrun.
  data::SlotRecords records;
  try {
    int64_t line = 1;
    records = format.Parse({text.data(), text.size()}, line);
  } catch (const Error& error) {
    if (!std::string_view(error.what()).starts_with("line ")) std::abort();
    return;
  }
  const Span<const int64_t> starts{records.starts.data(), std::ssize(records.starts)};
  if (format.Select(records.bytes.data(), starts).bytes != records.bytes) std::abort();
  for (const LoDTensor& tensor : format.Batch(records.bytes.data(), starts)) {
    const LoD& lod = tensor.lod();
    const int64_t samples = lod.depth() > 0 ? lod.sequence_count() : tensor.dims()[0];
    if (!tensor.lod_fits() || samples != std::ssize(records.starts)) std::abort();
  }
}
