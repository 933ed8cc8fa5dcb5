#pragma once

namespace ortdeform::ort {

// A host may unload the library with the options that loaded it, though sessions outlive those.
// This keeps it until the process ends.
void StayLoaded();

}  // namespace ortdeform::ort
