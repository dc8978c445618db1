/* ram_image.h - RAM that was saved, as the source of a struct ks_ram. */
#pragma once
#include "guest/ram.h"

/* An hva is an offset in *@image, which must outlive the result. */
struct ks_ram_source ks_ram_image_source(struct ks_span *image);
