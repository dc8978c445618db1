#pragma once
#include "cli/common.h"
