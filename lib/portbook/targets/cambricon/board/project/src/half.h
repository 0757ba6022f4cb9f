// IEEE half precision, for which C++11 has no type.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

namespace board {

// Without a branch, so that loops over it are vectorised.
inline float from_half(std::uint16_t half) {
  const float two_to_112 = 5.192296858534828e33f;  // The exponents' biases are 127 and 15.
  std::uint32_t bits = (half & 0x7fffu) << 13;
  float value;
  std::memcpy(&value, &bits, sizeof value);
  value *= two_to_112;
  std::memcpy(&bits, &value, sizeof bits);
  bits |= (half & 0x7c00u) == 0x7c00u ? 0x7f800000u : 0u;  // Infinity and NaN.
  bits |= (half & 0x8000u) << 16;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Rounds to the nearest, and a tie to the even one, as PyTorch does.
inline std::uint16_t to_half(float value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::fabs(value);
  if (std::isnan(value)) return 0x7e00;
  if (size >= 65520) return sign | 0x7c00;
  const int exponent = size < 1.0f / 16384 ? -14 : std::ilogb(size);
  // From 1024 to 2048, or fewer for a subnormal. The leading 1 carries into the exponent.
  const int steps = static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return sign | (((exponent + 14) << 10) + steps);
}

}  // namespace board
