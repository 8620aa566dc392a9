#include "paddle/base/local_path.h"

#include <algorithm>
#include <cctype>

#include "paddle/base/error.h"

namespace sparsefluid {

void RequireLocalPath(std::string_view path) {
  const std::string_view first = path.substr(0, path.find('/'));
  // Colons also chain schemes, as in "simplecache::s3:".
  const auto is_of_scheme = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("+-._:").find(letter) != std::string::npos;
  };
  const bool is_url = first.ends_with(':') &&
                      std::isalpha(static_cast<unsigned char>(first[0])) != 0 &&
                      std::ranges::all_of(first, is_of_scheme);
  Require(!is_url, path, " is a URL, but only local paths can be read and written; mount the ",
          "store, or copy the files with its own tool");
}

}  // namespace sparsefluid
