#pragma once

#include "voxlace/linear_custom.h"
#include "voxlace/linear_operators.h"
#include "voxlace/linear_solvers.h"
