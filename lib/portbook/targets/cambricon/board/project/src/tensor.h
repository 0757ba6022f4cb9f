// A tensor in the host's memory, in the chip's layout (NHWC) and type.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "config.h"

namespace board {

std::size_t size_of(Type type);
std::size_t count_of(const std::vector<int>& shape);
std::string shape_text(const std::vector<int>& shape);

// Throws unless `item` is a place in the model's batch.
void require_item(const Config& config, int item);

// Values in PyTorch's order (NCHW).
struct Floats {
  std::vector<int> shape;
  std::vector<float> values;
};

class Tensor {
 public:
  explicit Tensor(const TensorSpec& spec);  // Filled with zeros.

  const TensorSpec& spec() const { return spec_; }
  bool is_float() const { return spec_.type == Type::Float32 || spec_.type == Type::Float16; }
  std::size_t count() const { return bytes_.size() / size_of(spec_.type); }
  std::size_t byte_count() const { return bytes_.size(); }
  void* data() { return bytes_.data(); }
  const void* data() const { return bytes_.data(); }

  // Fills `values` from position `first` on, `step` apart. Decoders convert only what they need.
  void read(std::size_t first, std::size_t step, std::vector<float>& values) const;

  Floats read_nchw() const { return read_nchw(0, spec_.board_shape.front()); }
  Floats read_nchw(int first_item, int items) const;
  void write_nchw(const std::vector<float>& values);  // The whole batch.

  // Takes the values of a tensor of the same shape, which may have another type or padding.
  void assign(const Tensor& other);

 private:
  void read(std::size_t first, std::size_t step, std::size_t count, float* values) const;
  double get(std::size_t position) const;
  void set(std::size_t position, double value);

  TensorSpec spec_;
  std::vector<unsigned char> bytes_;
};

}  // namespace board
