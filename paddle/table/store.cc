#include "paddle/table/store.h"

namespace sparsefluid {

void FailAsReadOnly() {
  Fail("a compact model's table can only be looked up or searched, and not changed, saved or ",
       "listed; for those, load the model that it was made from");
}

}  // namespace sparsefluid
