#pragma once

/* Type F, number 0x2a, reading and writing 32 bytes. */
#define NV_ESC_RM_CONTROL 0xc020462a
