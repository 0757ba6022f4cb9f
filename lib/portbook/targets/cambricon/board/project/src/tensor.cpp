#include "tensor.h"

#include "failure.h"
#include "half.h"

namespace board {
namespace {

template <typename Stored>
float as_float(Stored value) {
  return static_cast<float>(value);
}

// No tensor holds unsigned 16-bit integers, so these are halves.
float as_float(std::uint16_t half) { return from_half(half); }

template <typename Stored>
void convert(const void* data, std::size_t step, std::size_t count, float* values) {
  const Stored* stored = static_cast<const Stored*>(data);
  if (step == 1) {  // A loop of its own, which the compiler vectorises.
    for (std::size_t i = 0; i < count; ++i) values[i] = as_float(stored[i]);
  } else {
    for (std::size_t i = 0; i < count; ++i) values[i] = as_float(stored[i * step]);
  }
}

template <typename Stored, typename Value>
void store(void* data, Value value) {
  *static_cast<Stored*>(data) = static_cast<Stored>(value);
}

// NCHW and NHWC both hold so many items, each of so many channels at so many places.
struct Axes {
  explicit Axes(const TensorSpec& spec)
      : items(spec.board_shape.front()),
        channels(spec.shape.size() > 1 ? spec.shape[1] : 1),
        stored_channels(spec.board_shape.back()),
        places(count_of(spec.board_shape) / (items * stored_channels)) {}

  std::size_t items;
  std::size_t channels;
  std::size_t stored_channels;  // firstconv pads them to four.
  std::size_t places;
};

}  // namespace

std::size_t size_of(Type type) {
  switch (type) {
    case Type::Int64: return 8;
    case Type::Float32:
    case Type::Int32: return 4;
    case Type::Float16:
    case Type::Int16: return 2;
    default: return 1;
  }
}

std::size_t count_of(const std::vector<int>& shape) {
  std::size_t count = 1;
  for (int size : shape) count *= size;
  return count;
}

std::string shape_text(const std::vector<int>& shape) {
  std::string text;
  for (int size : shape) text += (text.empty() ? "" : "x") + std::to_string(size);
  return text;
}

void require_item(const Config& config, int item) {
  if (0 <= item && item < config.batch) return;
  throw Failure(
      "board-usage",
      "A batch of " + std::to_string(config.batch) + " has no item " + std::to_string(item) + ".",
      "Count from 0, or save with a larger batch_size.");
}

Tensor::Tensor(const TensorSpec& spec)
    : spec_(spec), bytes_(count_of(spec.board_shape) * size_of(spec.type)) {}

void Tensor::read(std::size_t first, std::size_t step, std::vector<float>& values) const {
  read(first, step, values.size(), values.data());
}

Floats Tensor::read_nchw(int first_item, int items) const {
  Floats floats = {spec_.shape, {}};
  floats.shape.front() = items;
  floats.values.resize(count_of(floats.shape));
  const Axes axes(spec_);
  float* plane = floats.values.data();
  for (int item = first_item; item < first_item + items; ++item) {
    const std::size_t first = item * axes.places * axes.stored_channels;
    for (std::size_t channel = 0; channel < axes.channels; ++channel, plane += axes.places) {
      read(first + channel, axes.stored_channels, axes.places, plane);
    }
  }
  return floats;
}

void Tensor::write_nchw(const std::vector<float>& values) {
  if (values.size() != count_of(spec_.shape)) {
    throw Failure("board-usage",
                  std::string(spec_.name) + " has the shape " + shape_text(spec_.shape) +
                      ", and got " + std::to_string(values.size()) + " values.",
                  "Give write_nchw the whole batch.");
  }
  const Axes axes(spec_);
  const float* next = values.data();
  for (std::size_t item = 0; item < axes.items; ++item) {
    for (std::size_t channel = 0; channel < axes.channels; ++channel) {
      for (std::size_t place = 0; place < axes.places; ++place) {
        set((item * axes.places + place) * axes.stored_channels + channel, *next++);
      }
    }
  }
}

void Tensor::read(std::size_t first, std::size_t step, std::size_t count, float* values) const {
  const void* data = &bytes_[first * size_of(spec_.type)];
  switch (spec_.type) {
    case Type::Float32: return convert<float>(data, step, count, values);
    case Type::Float16: return convert<std::uint16_t>(data, step, count, values);
    case Type::Int8: return convert<std::int8_t>(data, step, count, values);
    case Type::Int16: return convert<std::int16_t>(data, step, count, values);
    case Type::Int32: return convert<std::int32_t>(data, step, count, values);
    case Type::Int64: return convert<std::int64_t>(data, step, count, values);
    case Type::Uint8:
    case Type::Bool: return convert<std::uint8_t>(data, step, count, values);
  }
}

void Tensor::assign(const Tensor& other) {
  if (spec_.type == other.spec_.type && count() == other.count()) {
    bytes_ = other.bytes_;
    return;
  }
  const Axes ours(spec_);
  const Axes theirs(other.spec_);
  for (std::size_t place = 0; place < ours.items * ours.places; ++place) {
    for (std::size_t channel = 0; channel < ours.channels; ++channel) {
      set(place * ours.stored_channels + channel,
          other.get(place * theirs.stored_channels + channel));
    }
  }
}

// A float would change integers above 2^24.
double Tensor::get(std::size_t position) const {
  if (spec_.type == Type::Int32) return static_cast<const std::int32_t*>(data())[position];
  if (spec_.type == Type::Int64) return static_cast<const std::int64_t*>(data())[position];
  float value = 0;
  read(position, 1, 1, &value);
  return value;
}

void Tensor::set(std::size_t position, double value) {
  void* data = &bytes_[position * size_of(spec_.type)];
  switch (spec_.type) {
    case Type::Float32: return store<float>(data, value);
    case Type::Float16: return store<std::uint16_t>(data, to_half(value));
    case Type::Int8: return store<std::int8_t>(data, value);
    case Type::Int16: return store<std::int16_t>(data, value);
    case Type::Int32: return store<std::int32_t>(data, value);
    case Type::Int64: return store<std::int64_t>(data, value);
    case Type::Uint8: return store<std::uint8_t>(data, value);
    case Type::Bool: return store<std::uint8_t>(data, value != 0);
  }
}

}  // namespace board
