#include "model_checks.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>

#include "cnrt_errors.h"
#include "failure.h"
#include "tensor.h"

namespace board {
namespace {

const char* const kSameFolder =
    "Compile model.cambricon and build board/ from the same offline folder.";

// By number, since CNRT 4.2 lacks the later names. Empty for an unknown one.
std::string chip_name(cnrtCoreVersion_t version) {
  switch (static_cast<int>(version)) {
    case 3: return "MLU100";
    case 5: return "MLU270";
    case 6: return "MLU220";
    case 7: return "MLU290";
    case 11: return "MLU370";
    default: return "";
  }
}

std::string type_name(cnrtDataType_t type) {
  switch (type) {
    case CNRT_FLOAT32: return "float32";
    case CNRT_FLOAT16: return "float16";
    case CNRT_INT8: return "int8";
    case CNRT_INT16: return "int16";
    case CNRT_INT32: return "int32";
    case CNRT_INT64: return "int64";
    case CNRT_UINT8: return "uint8";
    case CNRT_BOOL: return "bool";
    default: return "type " + std::to_string(static_cast<int>(type));
  }
}

cnrtDataType_t cnrt_type(Type type) {
  switch (type) {
    case Type::Float32: return CNRT_FLOAT32;
    case Type::Float16: return CNRT_FLOAT16;
    case Type::Int8: return CNRT_INT8;
    case Type::Int16: return CNRT_INT16;
    case Type::Int32: return CNRT_INT32;
    case Type::Int64: return CNRT_INT64;
    case Type::Uint8: return CNRT_UINT8;
    case Type::Bool: return CNRT_BOOL;
  }
  return CNRT_INVALID;
}

// The types in which a model may hold this tensor. Floats must stay floats, and pixels bytes.
std::vector<Type> types_for(const TensorSpec& spec, bool is_pixels) {
  if (is_pixels) return {Type::Uint8};
  if (spec.type == Type::Float32 || spec.type == Type::Float16) {
    return {Type::Float32, Type::Float16};
  }
  return {Type::Float32, Type::Float16, Type::Int8,  Type::Int16,
          Type::Int32,   Type::Int64,   Type::Uint8, Type::Bool};
}

// Axes of size 1 move no value, and a compiler may put them anywhere.
std::vector<int> without_ones(std::vector<int> shape) {
  shape.erase(std::remove(shape.begin(), shape.end(), 1), shape.end());
  return shape;
}

cnrtDeviceInfo_t info_of(int card) {
  cnrtDeviceInfo_t info = {};
  CALL_CNRT(cnrtGetDeviceInfo, &info, card);
  return info;
}

void check_chip(const std::string& what, const std::string& chip, const cnrtDeviceInfo_t& card) {
  const std::string found = chip_name(card.core_version);
  if (chip == found) return;
  throw Failure("board-wrong-chip",
                what + " is for an " + chip + ", and the card is an " +
                    (found.empty() ? "unknown chip" : found) + ".",
                "Set the recipe's target to the card's chip, save, and compile again.");
}

void check_cores(int cores, const cnrtDeviceInfo_t& card) {
  if (cores <= card.core_num) return;
  throw Failure("board-too-few-cores",
                "The model needs " + std::to_string(cores) + " cores, and the card has " +
                    std::to_string(card.core_num) + ".",
                "Lower the recipe's core_number, save, and compile again.");
}

// What the offline model says about one of its tensors.
struct Listed {
  std::vector<int> shape;
  cnrtDataType_t type;
  std::int64_t bytes;
};

enum class Side { Inputs, Outputs };

std::vector<Listed> list_tensors(cnrtFunction_t function, Side side) {
  int count = 0;
  std::int64_t* sizes = nullptr;  // The function owns these two arrays.
  cnrtDataType_t* types = nullptr;
  if (side == Side::Inputs) {
    CALL_CNRT(cnrtGetInputDataSize, &sizes, &count, function);
    CALL_CNRT(cnrtGetInputDataType, &types, &count, function);
  } else {
    CALL_CNRT(cnrtGetOutputDataSize, &sizes, &count, function);
    CALL_CNRT(cnrtGetOutputDataType, &types, &count, function);
  }
  std::vector<Listed> tensors;
  for (int i = 0; i < count; ++i) {
    int rank = 0;
    int* shape = nullptr;
    if (side == Side::Inputs) {
      CALL_CNRT(cnrtGetInputDataShape, &shape, &rank, i, function);
    } else {
      CALL_CNRT(cnrtGetOutputDataShape, &shape, &rank, i, function);
    }
    const std::unique_ptr<int, void (*)(void*)> owner(shape, std::free);  // This one is ours.
    tensors.push_back({std::vector<int>(shape, shape + rank), types[i], sizes[i]});
  }
  return tensors;
}

// The manifest's tensor, with the model's own type and padding.
TensorSpec as_listed(const std::string& title, const Listed& listed, const TensorSpec& promised,
                     bool is_pixels) {
  TensorSpec spec = promised;
  for (Type type : types_for(promised, is_pixels)) {
    if (cnrt_type(type) == listed.type) spec.type = type;
  }
  const bool is_grey = is_pixels && spec.shape[1] == 1;  // Then it may stay at one byte a pixel.
  if (is_grey && count_of(listed.shape) == count_of(spec.shape)) spec.board_shape.back() = 1;

  if (without_ones(listed.shape) != without_ones(spec.board_shape) ||
      listed.type != cnrt_type(spec.type)) {
    throw Failure("board-other-model",
                  "The model's " + title + " is " + shape_text(listed.shape) + " " +
                      type_name(listed.type) + ", and the manifest says " +
                      shape_text(promised.board_shape) + " " + type_name(cnrt_type(promised.type)) +
                      ".",
                  kSameFolder);
  }
  const std::int64_t bytes = count_of(spec.board_shape) * size_of(spec.type);
  if (listed.bytes != bytes) {
    throw Failure("board-padded-tensor",
                  "The model's " + title + " takes " + std::to_string(listed.bytes) +
                      " bytes, and its shape and type give " + std::to_string(bytes) + ".",
                  "Try batch_size: 1, or the other value of half_input (inferred).");
  }
  return spec;
}

std::vector<Tensor> tensors_for(const std::string& noun, const std::vector<Listed>& listed,
                                const std::vector<TensorSpec>& specs, bool are_pixels) {
  if (listed.size() != specs.size()) {
    throw Failure("board-other-model",
                  "The model's number of " + noun + "s is " + std::to_string(listed.size()) +
                      ", and the manifest says " + std::to_string(specs.size()) + ".",
                  kSameFolder);
  }
  std::vector<Tensor> tensors;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    const std::string title = noun + " " + std::to_string(i) + " (" + specs[i].name + ")";
    tensors.emplace_back(as_listed(title, listed[i], specs[i], are_pixels));
  }
  return tensors;
}

}  // namespace

void check_card(int card, const Config& config) {
  const cnrtDeviceInfo_t info = info_of(card);
  check_chip("The bundle", config.chip, info);
  check_cores(config.cores, info);
}

void check_model(cnrtModel_t model, int card) {
  const cnrtDeviceInfo_t info = info_of(card);
  // Real twins files leave the chip blank, so a model may not know it. Starting it then tells.
  cnrtCoreVersion_t version = {};
  if (cnrtQueryCoreVersion(model, &version) == CNRT_RET_SUCCESS && !chip_name(version).empty()) {
    check_chip("The offline model", chip_name(version), info);
  }

  int cores = 0;
  CALL_CNRT(cnrtQueryModelParallelism, model, &cores);
  check_cores(cores, info);

  int functions = 0;
  CALL_CNRT(cnrtGetFunctionNumber, model, &functions);
  if (functions > 1) {
    throw Failure("board-split-model",
                  "The model has " + std::to_string(functions) +
                      " functions, not one: an operator was left to the CPU (inferred).",
                  "`python compile.py --mode offline` names that operator.");
  }
}

std::vector<Tensor> inputs_of(cnrtFunction_t function, const Config& config) {
  return tensors_for("input", list_tensors(function, Side::Inputs), config.inputs,
                     config.firstconv);
}

std::vector<Tensor> outputs_of(cnrtFunction_t function, const Config& config) {
  return tensors_for("output", list_tensors(function, Side::Outputs), config.outputs, false);
}

}  // namespace board
