#include <sys/mman.h>
#include <unistd.h>

#include "paddle/serving/served_model.h"
#include "tests/fuzz/fuzz.h"

namespace sparsefluid {
namespace {

using compact::Version;

std::shared_ptr<const compact::VersionFile> Opened(std::string_view bytes) {
  const auto file = std::make_shared<const File>(memfd_create("fuzz", MFD_CLOEXEC));
  Output::ToDescriptor(dup(file->descriptor()),
                       [&](Output& output) { output.Write(bytes.data(), std::ssize(bytes)); });
  return std::make_shared<compact::VersionFile>(file, "the input");
}

// With the right checksums, so that what is behind them is read. Its header starts at the last
// mark.
std::string Sealed(std::string_view body) {
  const size_t header = std::min(body.rfind(R"({"format")"), body.size());
  return Output::ToBytes([&](Output& output) {
    compact::SealingWriter writer(output);
    writer.Write(body.data(), static_cast<int64_t>(header));
    writer.Seal(body.substr(header, body.rfind("\"version\":2}") + 12 - header));
  });
}

void Use(const Version::Shared& version) {
  for (const auto& [name, table] : version->tables()) {
    std::vector<int64_t> keys = {0, -1};
    table.Scan(64, [&](const Tensor& some, const Tensor& /*rows*/) {
      for (const int64_t key : some.span<const int64_t>()) keys.push_back(key);
    });
    table.Find(SpanOf(keys), {});
  }
  const serving::ServedModel model(version);
  serving::Request& request = serving::Request::OfThisThread(model.recipe());
  const std::vector<std::string_view> cells(model.features().names().size(), "3");
  model.features().SetFrom(cells, request.columns);
  double score = 0;
  model.Score(request, {&score, 1});
}

void Refusing(FunctionRef<void()> read) try { read(); } catch (const Error&) {
}

}  // namespace

// The input is a base, and perhaps a delta after it.
void Fuzz(const std::string& bytes) {
  constexpr std::string_view kEnd = "SFLUIDCM";
  const size_t cut = std::min(bytes.find(kEnd), bytes.size());
  const std::string_view base = std::string_view(bytes).substr(0, cut + kEnd.size());
  Refusing([&] { Use(std::make_shared<Version>(Opened(base))); });
  Refusing([&] {
    const auto version = std::make_shared<Version>(Opened(Sealed(base)));
    Refusing([&] { Use(version); });
    Use(std::make_shared<Version>(version->With(Opened(Sealed(bytes.substr(base.size()))))));
  });
}

}  // namespace sparsefluid
