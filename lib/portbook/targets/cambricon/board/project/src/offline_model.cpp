#include "offline_model.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "cnrt_errors.h"
#include "failure.h"
#include "model_checks.h"

// CNRT 4.2 lacks this call. A weak symbol is null there, so one program serves every version.
extern "C" int set_device_flag(unsigned flag) __asm__("cnrtSetDeviceFlag") __attribute__((weak));

namespace board {
namespace {

// CNRT would only say "invalid argument".
void require_file(const std::string& path) {
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (!file) {
    const std::string reason = std::strerror(errno);
    throw Failure("board-no-model", "Cannot read " + path + ": " + reason + ".",
                  "Make it in the SDK with `python compile.py --mode offline` and copy it here, or "
                  "name it with --model.");
  }
  std::fclose(file);
}

}  // namespace

OfflineModel::OfflineModel(const std::string& path, const Config& config, int card) {
  try {
    open_card(card);
    check_card(card, config);
    load(path, config, card);
    allocate(card);
  } catch (...) {
    release();  // No destructor follows a constructor that throws.
    throw;
  }
}

void OfflineModel::run() {
  copy_in();
  compute();
  copy_out();
}

void OfflineModel::copy_in() {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    Tensor& input = inputs_[i];
    CALL_CNRT(cnrtMemcpy, on_card_[i], input.data(), input.byte_count(),
              CNRT_MEM_TRANS_DIR_HOST2DEV);
  }
}

void OfflineModel::compute() {
  CALL_CNRT(cnrtInvokeRuntimeContext, context_, on_card_.data(), queue_, nullptr);
  CALL_CNRT(cnrtSyncQueue, queue_);
}

void OfflineModel::copy_out() {
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    Tensor& output = outputs_[i];
    void* source = on_card_[inputs_.size() + i];
    CALL_CNRT(cnrtMemcpy, output.data(), source, output.byte_count(), CNRT_MEM_TRANS_DIR_DEV2HOST);
  }
}

void OfflineModel::open_card(int card) {
  CALL_CNRT(cnrtInit, 0);
  is_started_ = true;
  unsigned count = 0;
  CALL_CNRT(cnrtGetDeviceCount, &count);
  if (count == 0) {
    throw Failure("board-no-card", "CNRT finds no MLU card.",
                  "Run cnmon. If it lists none, load the driver; in a container, pass "
                  "/dev/cambricon_dev0 and /dev/cambricon_ctl.");
  }
  if (card < 0 || card >= static_cast<int>(count)) {
    throw Failure("board-no-card", "There is no card " + std::to_string(card) + ".",
                  "Choose one from 0 to " + std::to_string(count - 1) + ".");
  }
  cnrtDev_t device = 0;
  CALL_CNRT(cnrtGetDeviceHandle, &device, card);
  CALL_CNRT(cnrtSetCurrentDevice, device);
  // A wait then sleeps, and does not keep a core busy. The model runs either way.
  if (set_device_flag) set_device_flag(1);
}

void OfflineModel::load(const std::string& path, const Config& config, int card) {
  require_file(path);
  CALL_CNRT(cnrtLoadModel, &model_, path.c_str());
  check_model(model_, card);
  CALL_CNRT(cnrtCreateFunction, &function_);
  CALL_CNRT(cnrtExtractFunction, &function_, model_, config.function);
  inputs_ = inputs_of(function_, config);
  outputs_ = outputs_of(function_, config);
}

void OfflineModel::allocate(int card) {
  CALL_CNRT(cnrtCreateRuntimeContext, &context_, function_, nullptr);
  CALL_CNRT(cnrtSetRuntimeContextDeviceId, context_, card);  // Its number, and not its handle.
  CALL_CNRT(cnrtInitRuntimeContext, context_, nullptr);
  CALL_CNRT(cnrtRuntimeContextCreateQueue, context_, &queue_);

  for (const std::vector<Tensor>* side : {&inputs_, &outputs_}) {
    for (const Tensor& tensor : *side) {
      on_card_.push_back(nullptr);
      CALL_CNRT(cnrtMalloc, &on_card_.back(), tensor.byte_count());
    }
  }
}

// The function must go before the model, and cnrtDestroy comes last.
void OfflineModel::release() {
  for (void* buffer : on_card_) {
    if (buffer) cnrtFree(buffer);
  }
  if (queue_) cnrtDestroyQueue(queue_);
  if (context_) cnrtDestroyRuntimeContext(context_);
  if (function_) cnrtDestroyFunction(function_);
  if (model_) cnrtUnloadModel(model_);
  if (is_started_) cnrtDestroy();
}

}  // namespace board
