#include "tests/fuzz/fuzz.h"

void sparsefluid::Fuzz(const std::string& bytes) {
  CheckRoundTrip(bytes, [](const std::string& record) {
    Input input = Input::OfBytes(record);
    const SelectedRows sparse = ReadSelectedRows(input);
    return Output::ToBytes([&](Output& output) {
      WriteSelectedRowsHead(output, sparse);
      WriteValues(output, sparse.value);
    });
  });
}
