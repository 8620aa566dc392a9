// TableHandle, under the path that programs include it by.
#pragma once

#include "paddle/table/handle.h"
