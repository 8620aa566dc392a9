// An op's one declaration. Checks of its arguments, shape inference, its gradient, Python's call
// and the reference manual all come from here.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "paddle/framework/program/op_desc.h"
#include "paddle/framework/schema/batch_rule.h"

namespace sparsefluid {

class GradBuilder;
class InferContext;
class KernelContext;

// Shared by every use of the op, on any thread, so it holds no state.
class OpKernel {
 public:
  virtual ~OpKernel() = default;
  virtual void Compute(KernelContext& c) const = 0;

  // For a kernel that writes persistable variables: only the checks on ids that Compute makes. The
  // executor runs those of all a step's updates before it runs the first.
  virtual void Check(const KernelContext& /*c*/) const {}

  // For an op whose schema has `finite` inputs: throws unless what it would apply is finite. It may
  // be slow, since it runs only when one of those inputs holds a NaN or a huge number.
  virtual void CheckFinite(const KernelContext& /*c*/) const {}
};

// The name of a slot or an attribute. A literal's hash folds at compile time, so that a running
// op compares integers rather than text.
class Key {
 public:
  [[gnu::always_inline]] constexpr Key(const char* text) : Key(std::string_view(text)) {}
  [[gnu::always_inline]] explicit constexpr Key(std::string_view text) : text_(text) {
#ifndef __CUDACC__  // nvcc would warn of the pragma.
#pragma GCC unroll 32
#endif
    for (const char letter : text) hash_ = (hash_ ^ static_cast<uint8_t>(letter)) * 0x100000001B3;
  }

  constexpr std::string_view text() const { return text_; }
  constexpr uint64_t hash() const { return hash_; }

 private:
  std::string_view text_;
  uint64_t hash_ = 0xCBF29CE484222325;
};

enum class Elements {
  kFloat,   // float32 or float64, the same in all such inputs. It picks the kernel.
  kNumber,  // The same, or else integers in all such inputs. See OpContext::dtype.
  kIds,     // int32, int64 or uint64. A SelectedRows stands for its rows.
  kAny,
};

enum class Form {
  kDense,
  kSparse,        // SelectedRows.
  kEither,        // A table is read as a copy of its rows.
  kDenseOrTable,  // A SelectedRows is searched by key.
  kTable,
};

struct InputRules {
  Form form = Form::kDense;
  Elements elements = Elements::kFloat;
  int rank = 0;  // 0 for any.
  bool list = false;
  bool optional = false;
  bool changed = false;        // The op writes to it, unless its `is_test` is set.
  bool shape_only = false;     // The op does not read its values, so they need not be kept.
  bool training_only = false;  // An optional one that a program for test leaves out.
  bool test_only = false;      // An optional one that a run leaves out unless `is_test` is set.
  bool finite = false;         // A rate or a gradient, to be checked before the step's updates.
  bool on_host = false;        // The kernel reads it on the host, whatever its own place.
  std::string_view gives;      // The attribute whose integers it replaces. See RunTimeSizes.
};

struct OutputRules {
  bool list = false;
  bool optional = false;
  std::string updates;  // The input that this output is the new value of, computed in place.
};

template <class Rules>
struct SlotSchema {
  std::string name;
  std::string doc;
  Rules rules;
  uint64_t key = Key(name).hash();
};
using InputSchema = SlotSchema<InputRules>;
using OutputSchema = SlotSchema<OutputRules>;

struct AttrSchema {
  std::string name;
  std::string doc;
  Attribute default_value;
  uint64_t key = Key(name).hash();
};

// What an optimizer keeps for a parameter, from which C++ and Python both make the variables.
struct StateSchema {
  enum Extent { kEachWeight, kEachRow, kOneNumber };

  std::string input;
  std::string output;
  std::string name;  // Follows the parameter's, in the variable's name.
  Extent extent;
  std::string initial_attr;  // It starts at 0 if the op has no such attribute.
};

// Ops that the passes treat alike. The ops of a family have the slots that are named here.
enum class OpFamily {
  kOther,
  kLookup,       // Out has the row of W for each of Ids.
  kFusedLookup,  // Several of those in one call.
  kPooling,      // Out has one row for each sequence of X.
  kSum,          // Out is the sum of the list X.
  kProduct,      // Out is the matrix product of X and Y.
  kActivation,   // Out is a function of each number of X, which a fused product can apply.
  kSizes,        // Out lists sizes of Input.
  kOptimizer,    // Updates Param from Grad.
};

struct OpSchema {
  // Runs when the program is built, where a size may be kUnknown, and again when it runs.
  using InferFunction = void (*)(InferContext&);
  using GradFunction = void (*)(GradBuilder&);

  // From the op and the declared shape of its first input.
  using BatchFunction = std::function<BatchRule(const OpDesc&, const Dims&)>;

  OpSchema& Input(std::string name, std::string text, InputRules rules = {});
  OpSchema& Output(std::string name, std::string text, OutputRules rules = {});
  OpSchema& Attr(std::string name, Attribute default_value, std::string text);
  // Adds optional inputs that give an integer attribute in each run, for OpContext::Sizes to read.
  // `whole` holds all its integers. `each` lists a variable for each, and is read where the
  // attribute has a -1. Either name may be empty. The three must be literals.
  OpSchema& RunTimeSizes(std::string_view attr, std::string_view whole, std::string_view each = {});
  // Attributes of Fluid's that change nothing here: accepted, and dropped.
  OpSchema& Ignores(const std::vector<std::string>& names);
  // An output that Fluid's op demands and ours lacks: dropped, and put back in a saved model.
  OpSchema& IgnoresOutput(std::string name);
  OpSchema& Infer(InferFunction function);

  // Every op calls one of these two, or has OpRegistry::AddGradient call the first for it.
  OpSchema& Grad(GradFunction function);
  OpSchema& NoGrad();

  // An op that may run in a job calls one of these three. Its gradient op has the same rule.
  OpSchema& PerSample() { return Batch(BatchRule()); }
  OpSchema& Batch(const BatchRule& rule);
  OpSchema& Batch(BatchFunction function);

  OpSchema& Family(OpFamily kind);
  // The internal op that the fusion pass may replace this one with.
  OpSchema& FusesInto(std::string fused_type);
  // Says that for dense inputs that are not empty, the kernel reads and writes values only through
  // KernelContext::Launch, in calls that depend only on shapes and attributes.
  OpSchema& Replayable();
  // Says that for dense inputs of any size and LoD, the kernels of the op and of its derived
  // gradient read and write values only through TensorMath, so that their calls can join an
  // ElementwiseChain.
  OpSchema& Chainable();
  OpSchema& Internal();
  OpSchema& Collective();

  OpSchema& Kernel(DeviceKind device, DType dtype, std::shared_ptr<const OpKernel> kernel);

  // A kernel written against kernels::Backend serves the CPU and CUDA alike.
  template <template <class> class K>
  OpSchema& FloatKernels() {
    return OnEveryDevice({DType::kFloat32}, std::make_shared<K<float>>())
        .OnEveryDevice({DType::kFloat64}, std::make_shared<K<double>>());
  }
  // K<int64_t> serves every integer type, and bool.
  template <template <class> class K>
  OpSchema& NumberKernels() {
    return KernelForAnyType<K<int64_t>>().template FloatKernels<K>();
  }
  template <class K>
  OpSchema& KernelForAnyType() {
    return OnEveryDevice({DType::kFloat32, DType::kFloat64, DType::kInt32, DType::kInt64,
                          DType::kUInt64, DType::kBool},
                         std::make_shared<K>());
  }

  const AttrSchema* FindAttr(std::string_view name) const;
  bool IsIgnored(std::string_view attr) const;
  // Whether every output is an in-place update, as an optimizer's are.
  bool OnlyUpdates() const;
  const OpKernel& KernelFor(DeviceKind device, DType dtype) const;

  // Checks `op`'s slots and attributes, and fills in the defaults. An unknown name is an error.
  void Normalize(OpDesc& op) const;
  // The variables that a normalized op writes or changes.
  std::vector<std::string> Writes(const OpDesc& op) const;

  std::string type;
  std::string doc;
  std::vector<InputSchema> inputs;
  std::vector<OutputSchema> outputs;
  std::vector<AttrSchema> attrs;
  std::vector<StateSchema> states;
  std::vector<std::string> ignored_attrs;
  std::vector<std::string> ignored_outputs;
  InferFunction infer = nullptr;
  GradFunction grad = nullptr;
  BatchFunction batch_rule;  // Null if the op has not said.
  OpFamily family = OpFamily::kOther;
  std::string fuses_into;
  bool gradient_is_stated = false;
  bool replayable = false;
  bool chainable = false;
  bool internal = false;              // Made only by passes, and so left out of the manual.
  bool collective = false;            // It talks to the other ranks of a job.
  const OpSchema* forward = nullptr;  // Of an op that AddGradient derived.
  std::array<std::array<std::shared_ptr<const OpKernel>, kDTypeCount>, 2> kernels;

 private:
  OpSchema& OnEveryDevice(const std::vector<DType>& dtypes,
                          const std::shared_ptr<const OpKernel>& kernel);
};

}  // namespace sparsefluid
