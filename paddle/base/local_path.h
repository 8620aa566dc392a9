// Tells a URL from a path, since the file system would take "s3://bucket" for a folder "s3:".
#pragma once

#include <string_view>

namespace sparsefluid {

// Throws if the path starts with a scheme and a slash. One slash is enough, since libraries for
// paths collapse two. Call it before making a path absolute.
void RequireLocalPath(std::string_view path);

}  // namespace sparsefluid
