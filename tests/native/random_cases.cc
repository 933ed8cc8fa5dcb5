// random_cases COUNT [FIRST_SEED]
#include <algorithm>
#include <cstdio>
#include <random>
#include <string>

#include "properties.h"

int main(int count, char** arguments) {
  const long cases = count > 1 ? std::stol(arguments[1]) : 1000;
  const long first = count > 2 ? std::stol(arguments[2]) : 0;
  long ran = 0;
  for (long seed = first; seed < first + cases; ++seed) {
    if (seed % 1000 == 0 || cases < 1000) std::fprintf(stderr, "Seed %ld\r", seed);
    std::mt19937 random(seed);
    uint8_t bytes[256];
    std::generate(std::begin(bytes), std::end(bytes), random);
    ran += ortdeform::testing::CheckProperties(bytes, sizeof(bytes));
  }
  std::printf("%ld cases: %ld ran on every instruction set, and %ld were refused\n", cases, ran,
              cases - ran);
}
