#pragma once

#include "core/runtime/codec/format/rope.h"
