// An offline model on a card, with its buffers on both sides.
#pragma once

#include <cnrt.h>

#include <string>
#include <vector>

#include "config.h"
#include "tensor.h"

namespace board {

// CNRT's current card belongs to a thread, so use a model on the thread that made it.
class OfflineModel {
 public:
  // Checks the card and the model against `config` before it allocates anything on the card.
  OfflineModel(const std::string& path, const Config& config, int card = 0);
  ~OfflineModel() { release(); }
  OfflineModel(const OfflineModel&) = delete;
  OfflineModel& operator=(const OfflineModel&) = delete;

  // These have the types that the model lists, which need not be the manifest's.
  Tensor& input(std::size_t index) { return inputs_.at(index); }
  const std::vector<Tensor>& outputs() const { return outputs_; }

  // From the inputs to the outputs: the next three, in turn.
  void run();
  void copy_in();
  void compute();
  void copy_out();

 private:
  void open_card(int card);
  void load(const std::string& path, const Config& config, int card);
  void allocate(int card);
  void release();

  bool is_started_ = false;
  cnrtModel_t model_ = nullptr;
  cnrtFunction_t function_ = nullptr;
  cnrtRuntimeContext_t context_ = nullptr;
  cnrtQueue_t queue_ = nullptr;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<void*> on_card_;  // The inputs' buffers, then the outputs'.
};

}  // namespace board
