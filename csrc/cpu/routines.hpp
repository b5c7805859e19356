// The single-limb routines, of which there is one set for each instruction set.
#pragma once

#include "common/operations.hpp"

namespace fhe::cpu {

// Sixteen constants, laid out for vector loads.
struct Sixteen {
  Word value[16], quotient[16];
};

// One prime in one direction. See common/roots.hpp.
struct Twiddles {
  const Constant* nodes;     // down to the first four layers of the rows
  const Sixteen* row_twist;  // for each row
  const Sixteen* last;       // [twiddle][sixteenth of a row], for the last four layers
};

struct Routines {
  const char* name;
  // Every site of one limb and item.
  void (*run)(const Operation&, Site);
  // Any words give words below q. The inverse multiplies by `factor` in place of 1 / N.
  void (*forward)(Word* out, const Word* in, int n, const Modulus&, const Twiddles&);
  void (*inverse)(Word* out, const Word* in, int n, const Modulus&, const Twiddles&,
                  Constant factor);
  // The v of a base conversion.
  void (*overflow)(Word* out, const Word* const* y, const Limb* sources, int count, int n);
  // The sum of a[i] * b[i], where each b is one word or a whole limb. Needs a < 2^30 and b < q.
  void (*combine)(Word* out, const Word* const* a, const Word* b, int count, int n, const Modulus&);
  void (*dot)(Word* out, const Word* const* a, const Word* const* b, int count, int n,
              const Modulus&);
  // x * factor - out.
  void (*scaled_minus)(Word* out, const Word* x, Constant factor, int n, const Modulus&);
};

namespace portable {
extern const Routines kRoutines;
}
#ifdef FHE_X86
namespace avx2 {
extern const Routines kRoutines;
}
namespace avx512 {
extern const Routines kRoutines;
}
#endif

}  // namespace fhe::cpu
