// What must hold for every node, valid or not.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ortdeform::testing {

// Makes a node of the bytes, and aborts if a property fails. Returns whether the node ran.
bool CheckProperties(const uint8_t* data, size_t size);

}  // namespace ortdeform::testing
