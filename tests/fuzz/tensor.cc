#include "tests/fuzz/fuzz.h"

void sparsefluid::Fuzz(const std::string& bytes) {
  CheckRoundTrip(bytes, [](const std::string& record) {
    Input input = Input::OfBytes(record);
    const LoDTensor tensor = ReadLoDTensor(input);
    return Output::ToBytes([&](Output& output) { WriteLoDTensor(output, tensor); });
  });
}
