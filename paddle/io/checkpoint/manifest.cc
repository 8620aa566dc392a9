#include "paddle/io/checkpoint/manifest.h"

#include <algorithm>

namespace sparsefluid::checkpoint {
namespace {

constexpr int64_t kFormatVersion = 2;

using Integers = std::vector<int64_t>;

// Calls visit(name, field) for each number of a head.
template <class Head, class Visit>
void ForEachNumber(Head& head, Visit visit) {
  visit("keys", head.keys);
  visit("width", head.spec.width);
  visit("height", head.height);
  visit("min", head.spec.initializer.min);
  visit("max", head.spec.initializer.max);
  visit("seed", head.spec.initializer.seed);
  visit("min_count", head.spec.policy.min_count);
  visit("max_waiting", head.spec.policy.max_waiting);
  visit("ttl_steps", head.spec.policy.ttl_steps);
  visit("max_keys", head.spec.policy.max_keys);
  visit("time", head.counters.time);
  visit("refused", head.counters.refused);
  visit("evicted", head.counters.evicted);
  visit("erased", head.counters.erased);
  if (!head.spec.policy.keeps_counts()) return;
  visit("generation", head.counters.generation);
  visit("generation_start", head.counters.generation_start);
  visit("generation_uses", head.counters.generation_uses);
}

JsonObject ToJson(const SavedVariable& variable) {
  JsonObject object;
  object.Add("kind", variable.kind_name());
  if (variable.table) {
    const JsonObject head = checkpoint::ToJson(*variable.table);
    for (const auto& [name, text] : head.members()) object.AddText(name, text);
    return object;
  }
  if (variable.kind == VarKind::kLoDTensor) {
    object.Add("lod", variable.lod);
  } else {
    object.Add("height", variable.height);
  }
  JsonObject parts;
  for (const auto& [name, part] : variable.parts) {
    const Integers shape(part.dims.begin(), part.dims.end());
    parts.Add(name, JsonObject().Add("dtype", part.dtype).Add("shape", shape));
  }
  return object.Add("parts", parts);
}

HostArray PartFrom(const JsonObject& object) {
  const Dims dims(object.Get<Integers>("shape"));
  Require(std::count(dims.begin(), dims.end(), kUnknown) == 0, "it is damaged: it has shape ",
          dims);
  return {ToString(DTypeNamed(object.Get<std::string>("dtype"))), dims, nullptr};
}

SavedVariable VariableFrom(const JsonObject& object) {
  const auto kind = object.Get<std::string>("kind");
  if (kind == "table") return {.table = TableHeadFrom(object)};
  const auto parts = object.Get<JsonObject>("parts");
  SavedVariable variable;
  variable.parts[kValuesPart] = PartFrom(parts.Get<JsonObject>(kValuesPart));
  if (kind == "tensor") {
    variable.lod = object.Get<LoD::Levels>("lod");
    return variable;
  }
  Require(kind == "selected_rows", "it is damaged: no variable is of the kind \"", kind, "\"");
  variable.kind = VarKind::kSelectedRows;
  variable.height = object.Get<int64_t>("height");
  variable.parts[kRowsPart] = PartFrom(parts.Get<JsonObject>(kRowsPart));
  return variable;
}

JsonObject ToJson(const SavedFile& file) {
  JsonObject object;
  object.Add("name", file.name).Add("bytes", file.bytes).Add("xxh3", file.checksum);
  if (!file.table) return object;
  return object.Add("table", *file.table)
      .Add("partitions", Integers{file.first_partition, file.last_partition});
}

SavedFile FileFrom(const JsonObject& object, const Manifest& manifest) {
  SavedFile file{.name = object.Get<std::string>("name"),
                 .bytes = object.Get<int64_t>("bytes"),
                 .checksum = object.Get<std::string>("xxh3")};
  if (!object.Has("table")) return file;
  file.table = object.Get<std::string>("table");
  const auto partitions = object.Get<Integers>("partitions");
  const auto owner = manifest.variables.find(*file.table);
  Require(partitions.size() == 2 && owner != manifest.variables.end() && owner->second.table,
          "it is damaged: \"", file.name, "\" is of no table's partitions");
  file.first_partition = partitions[0];
  file.last_partition = partitions[1];
  return file;
}

}  // namespace

std::string ArrayName(std::string_view part, std::string_view variable) {
  return Str(part, "/", variable);
}

std::string SavedVariable::kind_name() const {
  if (table) return "table";
  return kind == VarKind::kLoDTensor ? "tensor" : "selected_rows";
}

Manifest Manifest::Parse(std::string_view text) {
  const JsonObject object = JsonObject::Parse(text, "manifest");
  const auto version = object.Get<int64_t>("version");
  Require(version <= kFormatVersion, "its format version, ", version,
          ", needs a newer sparsefluid");
  Manifest manifest{.extra = object.Text("extra")};
  if (object.Text("parent") != "null") {
    const auto parent = object.Get<JsonObject>("parent");
    manifest.parent = Parent{parent.Get<int64_t>("number"), parent.Get<std::string>("xxh3")};
  }
  const auto variables = object.Get<JsonObject>("variables");
  for (const auto& [name, described] : variables.members()) {
    manifest.names.push_back(name);
    manifest.variables[name] = VariableFrom(JsonObject::Parse(described, name));
  }
  for (const JsonObject& file : object.Get<std::vector<JsonObject>>("files")) {
    manifest.files.push_back(FileFrom(file, manifest));
  }
  return manifest;
}

std::string Manifest::Dump() const {
  JsonObject described;
  for (const std::string& name : names) described.Add(name, ToJson(variables.at(name)));
  std::vector<JsonObject> listed;
  listed.reserve(files.size());
  for (const SavedFile& file : files) listed.push_back(ToJson(file));
  const std::string adds_to =
      parent ? JsonObject().Add("number", parent->number).Add("xxh3", parent->checksum).Dump()
             : "null";
  return JsonObject()
      .Add("format", std::string("sparsefluid checkpoint"))
      .Add("version", kFormatVersion)
      .AddText("parent", adds_to)
      .AddText("extra", extra)
      .AddText("variables", described.Dump(",\n  "))
      .Add("files", listed)
      .Dump(",\n ");
}

JsonObject ToJson(const TableHead& head) {
  JsonObject object;
  object.Add("dtype", ToString(head.spec.dtype)).Add("stored_as", ToString(head.spec.half));
  if (head.spec.policy.keeps_counts()) object.Add("eviction", ToString(head.spec.policy.eviction));
  ForEachNumber(head, [&](const char* name, auto number) { object.Add(name, number); });
  JsonObject states;
  for (const auto& [name, initial] : head.states) states.Add(name, initial);
  object.Add("states", states);
  if (const auto& normal = head.spec.normal) {
    object.Add("normal", std::vector{normal->mean, normal->deviation});
  }
  return object;
}

TableHead TableHeadFrom(const JsonObject& object) {
  TableHead head;
  head.spec.dtype = DTypeNamed(object.Get<std::string>("dtype"));
  head.spec.half = HalfNamed(object.Get<std::string>("stored_as"));
  if (object.Has("eviction")) {
    head.spec.policy.eviction = EvictionRuleNamed(object.Get<std::string>("eviction"));
  }
  ForEachNumber(head, [&]<class T>(const char* name, T& number) { number = object.Get<T>(name); });
  const auto states = object.Get<JsonObject>("states");
  for (const auto& [name, text] : states.members()) head.states[name] = states.Get<double>(name);
  if (object.Has("normal")) {
    const auto normal = object.Get<std::vector<double>>("normal");
    Require(normal.size() == 2, "it is damaged: \"normal\" is not a mean and a deviation");
    head.spec.normal = PortableNormal{normal[0], normal[1], head.spec.initializer.seed};
  }
  return head;
}

}  // namespace sparsefluid::checkpoint
