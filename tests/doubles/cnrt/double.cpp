// A TEST DOUBLE of libcnrt. It aborts a program that breaks CNRT's order of calls or its rules of
// ownership. It computes nothing: it pipes the inputs to chip.py, which simulates the chip.
//
//   DOUBLE_CARD    "cards chip cores", such as "1 6 4" for one MLU220
//   DOUBLE_PIPES   the file descriptors to chip.py and from it
//   DOUBLE_FAIL    "call code": that call fails with that code
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <vector>

#include "cnrt.h"

#define RULE(condition) \
  if (!(condition)) broken(__func__, #condition)
#define ENTER()     \
  RULE(is_started); \
  if (const cnrtRet_t code = planned_failure(__func__)) return code

struct Side {
  std::vector<int64_t> bytes;
  std::vector<cnrtDataType_t> types;
  std::vector<std::vector<int>> shapes;
};

struct Buffer {
  std::vector<char> bytes;
  bool is_written;
};

struct cnrtModel {
  int chip = 0;
  int cores = 0;
  int functions = 0;
  Side inputs;
  Side outputs;
  int users = 0;
};

struct cnrtFunction {
  cnrtModel* model = nullptr;
  int users = 0;
};

struct cnrtRuntimeContext {
  cnrtFunction* function = nullptr;
  int card = -1;
  bool is_ready = false;
};

struct cnrtQueue {
  cnrtRuntimeContext* context = nullptr;
};

namespace {

const cnrtRet_t kOk = CNRT_RET_SUCCESS;
const cnrtRet_t kInvalid = cnrtRet_t(632007);
const cnrtDev_t kFirstHandle = 1000;  // A handle is not an ordinal.

bool is_started = false;
bool wait_spins = true;
int cards = 0;
int chip = 0;
int cores = 0;
int current_card = -1;
std::set<void*> alive;
std::map<void*, Buffer> on_card;  // By addresses that the host cannot read.
std::vector<void*> running;       // The buffers of a run that has not been waited for.

void broken(const char* call, const char* rule) {
  std::fprintf(stderr, "CNRT double: %s breaks the rule %s\n", call, rule);
  std::abort();
}

struct AtExit {
  ~AtExit() { RULE(!is_started); }
} at_exit;

const char* setting(const char* name) { return std::getenv(name) ? std::getenv(name) : ""; }

cnrtRet_t planned_failure(const char* call) {
  char name[64] = {};
  int code = 0;
  std::sscanf(setting("DOUBLE_FAIL"), "%63s %d", name, &code);
  return cnrtRet_t(std::strcmp(name, call) == 0 ? code : 0);
}

template <typename Handle>
Handle* create() {
  Handle* handle = new Handle;
  alive.insert(handle);
  return handle;
}

template <typename Handle>
cnrtRet_t destroy(Handle* handle) {
  alive.erase(handle);
  delete handle;
  return kOk;
}

// A count, and for each tensor its type, bytes, rank and shape.
bool read_side(FILE* file, Side& side) {
  int count = 0;
  if (std::fscanf(file, "%d", &count) != 1) return false;
  while (count--) {
    int type, bytes, rank;
    if (std::fscanf(file, "%d %d %d", &type, &bytes, &rank) != 3) return false;
    side.types.push_back(cnrtDataType_t(type));
    side.bytes.push_back(bytes);
    side.shapes.emplace_back(rank);
    for (int& size : side.shapes.back()) {
      if (std::fscanf(file, "%d", &size) != 1) return false;
    }
  }
  return true;
}

cnrtModel& model_of(cnrtFunction_t function) {
  RULE(alive.count(function) && function->model);
  return *function->model;
}

// The function keeps the array, so AddressSanitizer catches a caller that frees it.
template <typename Value>
cnrtRet_t lend(std::vector<Value>& values, Value** array, int* count) {
  *array = values.data();
  *count = values.size();
  return kOk;
}

// The caller must free it, so LeakSanitizer catches one that does not.
cnrtRet_t give(const std::vector<int>& shape, int** array, int* rank) {
  *array = static_cast<int*>(std::malloc(shape.size() * sizeof(int)));
  std::copy(shape.begin(), shape.end(), *array);
  *rank = shape.size();
  return kOk;
}

FILE* pipe_end(bool to_chip) {
  int to = -1, from = -1;
  std::sscanf(setting("DOUBLE_PIPES"), "%d %d", &to, &from);
  static FILE* const ends[] = {fdopen(from, "rb"), fdopen(to, "wb")};
  RULE(ends[to_chip]);
  return ends[to_chip];
}

void simulate(const std::vector<void*>& buffers, size_t inputs) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    Buffer& buffer = on_card[buffers[i]];
    const size_t size = buffer.bytes.size();
    if (i < inputs) {
      RULE(std::fwrite(buffer.bytes.data(), 1, size, pipe_end(true)) == size);
      std::fflush(pipe_end(true));
    } else {
      RULE(std::fread(buffer.bytes.data(), 1, size, pipe_end(false)) == size);
      buffer.is_written = true;
    }
  }
}

}  // namespace

const char* cnrtGetErrorStr(cnrtRet_t) { return "from the test double"; }

cnrtRet_t cnrtInit(unsigned flags) {
  RULE(flags == 0 && !is_started);
  if (const cnrtRet_t code = planned_failure(__func__)) return code;
  std::sscanf(setting("DOUBLE_CARD"), "%d %d %d", &cards, &chip, &cores);
  is_started = true;
  return kOk;
}

void cnrtDestroy() {
  RULE(is_started && alive.empty() && on_card.empty());
  is_started = false;
}

cnrtRet_t cnrtGetDeviceCount(unsigned* count) {
  ENTER();
  *count = cards;
  return kOk;
}

cnrtRet_t cnrtGetDeviceHandle(cnrtDev_t* handle, int ordinal) {
  ENTER();
  RULE(0 <= ordinal && ordinal < cards);
  *handle = kFirstHandle + ordinal;
  return kOk;
}

cnrtRet_t cnrtGetDeviceInfo(cnrtDeviceInfo_t* info, int ordinal) {
  ENTER();
  RULE(0 <= ordinal && ordinal < cards);
  *info = {"test double", cnrtCoreVersion_t(chip), cores};
  return kOk;
}

cnrtRet_t cnrtSetCurrentDevice(cnrtDev_t handle) {
  ENTER();
  RULE(kFirstHandle <= handle && handle < kFirstHandle + cards);
  current_card = handle - kFirstHandle;
  return kOk;
}

#ifndef DOUBLE_OF_4_2  // That version lacks the call, and its waits always spin.
cnrtRet_t cnrtSetDeviceFlag(unsigned flag) {
  ENTER();
  RULE(current_card >= 0);
  wait_spins = flag == 0;
  return kOk;
}
#endif

cnrtRet_t cnrtLoadModel(cnrtModel_t* model, const char* path) {
  ENTER();
  FILE* file = std::fopen(path, "r");
  if (!file) return kInvalid;
  cnrtModel read;
  const bool is_model =
      std::fscanf(file, "test double %d %d %d", &read.chip, &read.cores, &read.functions) == 3 &&
      read_side(file, read.inputs) && read_side(file, read.outputs);
  std::fclose(file);
  if (!is_model) return kInvalid;
  *model = create<cnrtModel>();
  **model = read;
  return kOk;
}

cnrtRet_t cnrtQueryCoreVersion(cnrtModel_t model, cnrtCoreVersion_t* version) {
  ENTER();
  RULE(alive.count(model));
  *version = cnrtCoreVersion_t(model->chip);
  return kOk;
}

cnrtRet_t cnrtQueryModelParallelism(cnrtModel_t model, int* count) {
  ENTER();
  RULE(alive.count(model));
  *count = model->cores;
  return kOk;
}

cnrtRet_t cnrtGetFunctionNumber(cnrtModel_t model, int* count) {
  ENTER();
  RULE(alive.count(model));
  *count = model->functions;
  return kOk;
}

cnrtRet_t cnrtUnloadModel(cnrtModel_t model) {
  RULE(is_started && alive.count(model) && model->users == 0);
  return destroy(model);
}

cnrtRet_t cnrtCreateFunction(cnrtFunction_t* function) {
  ENTER();
  *function = create<cnrtFunction>();
  return kOk;
}

cnrtRet_t cnrtExtractFunction(cnrtFunction_t* function, cnrtModel_t model, const char* name) {
  ENTER();
  RULE(alive.count(*function) && alive.count(model) && !(*function)->model);
  if (std::strcmp(name, "subnet0") != 0) return cnrtRet_t(632022);
  (*function)->model = model;
  ++model->users;
  return kOk;
}

cnrtRet_t cnrtGetInputDataSize(int64_t** sizes, int* count, cnrtFunction_t function) {
  ENTER();
  return lend(model_of(function).inputs.bytes, sizes, count);
}

cnrtRet_t cnrtGetOutputDataSize(int64_t** sizes, int* count, cnrtFunction_t function) {
  ENTER();
  return lend(model_of(function).outputs.bytes, sizes, count);
}

cnrtRet_t cnrtGetInputDataType(cnrtDataType_t** types, int* count, cnrtFunction_t function) {
  ENTER();
  return lend(model_of(function).inputs.types, types, count);
}

cnrtRet_t cnrtGetOutputDataType(cnrtDataType_t** types, int* count, cnrtFunction_t function) {
  ENTER();
  return lend(model_of(function).outputs.types, types, count);
}

cnrtRet_t cnrtGetInputDataShape(int** shape, int* rank, int index, cnrtFunction_t function) {
  ENTER();
  return give(model_of(function).inputs.shapes.at(index), shape, rank);
}

cnrtRet_t cnrtGetOutputDataShape(int** shape, int* rank, int index, cnrtFunction_t function) {
  ENTER();
  return give(model_of(function).outputs.shapes.at(index), shape, rank);
}

cnrtRet_t cnrtDestroyFunction(cnrtFunction_t function) {
  RULE(is_started && alive.count(function) && function->users == 0);
  if (function->model) --function->model->users;
  return destroy(function);
}

cnrtRet_t cnrtCreateRuntimeContext(cnrtRuntimeContext_t* context, cnrtFunction_t function, void*) {
  ENTER();
  RULE(alive.count(function) && function->model);
  *context = create<cnrtRuntimeContext>();
  (*context)->function = function;
  ++function->users;
  return kOk;
}

cnrtRet_t cnrtSetRuntimeContextDeviceId(cnrtRuntimeContext_t context, int ordinal) {
  ENTER();
  RULE(alive.count(context) && !context->is_ready && 0 <= ordinal && ordinal < cards);
  context->card = ordinal;
  return kOk;
}

cnrtRet_t cnrtInitRuntimeContext(cnrtRuntimeContext_t context, void*) {
  ENTER();
  RULE(alive.count(context) && !context->is_ready && context->card >= 0);
  if (model_of(context->function).chip != chip) return cnrtRet_t(632020);
  context->is_ready = true;
  return kOk;
}

cnrtRet_t cnrtRuntimeContextCreateQueue(cnrtRuntimeContext_t context, cnrtQueue_t* queue) {
  ENTER();
  RULE(alive.count(context) && context->is_ready);
  *queue = create<cnrtQueue>();
  (*queue)->context = context;
  return kOk;
}

cnrtRet_t cnrtInvokeRuntimeContext(cnrtRuntimeContext_t context, void** buffers, cnrtQueue_t queue,
                                   void*) {
  ENTER();
  RULE(alive.count(context) && alive.count(queue) && queue->context == context);
  RULE(context->card == current_card && running.empty());
  const cnrtModel& model = model_of(context->function);
  for (const Side* side : {&model.inputs, &model.outputs}) {
    for (size_t bytes : side->bytes) {
      void* buffer = buffers[running.size()];
      RULE(on_card.count(buffer) && on_card[buffer].bytes.size() == bytes);
      RULE(side == &model.outputs || on_card[buffer].is_written);
      running.push_back(buffer);
    }
  }
  RULE(std::set<void*>(running.begin(), running.end()).size() == running.size());
  return kOk;
}

cnrtRet_t cnrtSyncQueue(cnrtQueue_t queue) {
  std::vector<void*> buffers;
  buffers.swap(running);  // A run that fails is over too.
  ENTER();
  RULE(alive.count(queue));
#ifndef DOUBLE_OF_4_2
  RULE(!wait_spins);
#endif
  simulate(buffers, model_of(queue->context->function).inputs.bytes.size());
  return kOk;
}

cnrtRet_t cnrtDestroyQueue(cnrtQueue_t queue) {
  RULE(is_started && alive.count(queue) && running.empty());
  return destroy(queue);
}

cnrtRet_t cnrtDestroyRuntimeContext(cnrtRuntimeContext_t context) {
  RULE(is_started && alive.count(context) && running.empty());
  --context->function->users;
  return destroy(context);
}

cnrtRet_t cnrtMalloc(void** address, size_t bytes) {
  ENTER();
  RULE(current_card >= 0 && bytes > 0);
  static uintptr_t last = 0;
  *address = reinterpret_cast<void*>(last += 16);
  on_card[*address] = {std::vector<char>(bytes), false};
  return kOk;
}

cnrtRet_t cnrtMemcpy(void* destination, void* source, size_t bytes, cnrtMemTransDir_t direction) {
  ENTER();
  const bool to_card = direction == CNRT_MEM_TRANS_DIR_HOST2DEV;
  RULE(running.empty());
  RULE(on_card.count(destination) == to_card && on_card.count(source) == !to_card);
  Buffer& buffer = on_card[to_card ? destination : source];
  RULE(bytes == buffer.bytes.size() && (to_card || buffer.is_written));
  if (to_card) {
    std::memcpy(buffer.bytes.data(), source, bytes);
  } else {
    std::memcpy(destination, buffer.bytes.data(), bytes);
  }
  buffer.is_written = true;
  return kOk;
}

cnrtRet_t cnrtFree(void* address) {
  RULE(is_started && running.empty() && on_card.count(address));
  on_card.erase(address);
  return kOk;
}
