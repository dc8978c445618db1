/* vm_match.h - whether an entry of --vm means a VM, in a recording and on the running host alike.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KS_UUID_CHARS 36
#define KS_CONTAINER_ID_DIGITS 64
#define KS_SHORT_ID_DIGITS 12 /* as container tools show an id */

/* What a VM's manager calls it, besides its name. Each is "" if it has none. */
struct ks_vm_aliases {
	char uuid[KS_UUID_CHARS + 1];	     /* in lower case, with dashes */
	char id[KS_CONTAINER_ID_DIGITS + 1]; /* Proxmox's VMID, or Kata's sandbox id */
};

/* Either may be NULL. What is malformed is left out. A UUID may be in any case, and lack dashes. */
struct ks_vm_aliases ks_vm_aliases_of(const char *uuid, const char *id);

/* The container id that @name ends in, as in Kata's "sandbox-" and 64 digits; or NULL. */
const char *ks_container_id_in(const char *name);

/* How much of @name is shown in text: all, or as far as the short form of its container id. */
size_t ks_vm_short_name_len(const char *name);

/*
 * @text means a VM by its @name, a shell pattern for that, its @pid, "NAME:PID", or one of its
 * @aliases, which may be NULL. A container id may be cut to its short form.
 */
bool ks_text_means_vm(const char *text, const char *name, int32_t pid,
		      const struct ks_vm_aliases *aliases);
