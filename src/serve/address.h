/* address.h - where a server listens. No name is ever looked up. */
#pragma once
#include <netinet/in.h>

#include "base/error.h"

struct ks_address {
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	};
};

/* "PORT" and "localhost:PORT" mean 127.0.0.1. The other forms are "A.B.C.D:PORT" or "[IPV6]:PORT".
 */
KS_MUST_CHECK int ks_address_parse(const char *text, struct ks_address *out, struct ks_error *err);

/* The address as a URL writes it. The caller frees the text. */
char *ks_address_text(const struct ks_address *address);

bool ks_address_is_loopback(const struct ks_address *address);

/* Returns a listening socket that never blocks. Port 0 in @address becomes the one that it got. */
KS_MUST_CHECK int ks_address_listen(struct ks_address *address, struct ks_error *err);
