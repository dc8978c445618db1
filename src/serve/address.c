#include "serve/address.h"

#include <arpa/inet.h>

#include "base/file.h"
#include "base/text.h"

static bool parse_host(char *host, in_port_t port, struct ks_address *out)
{
	if (*host == '[' && ks_ends_with(host, "]")) {
		host[strlen(host) - 1] = '\0';
		out->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = port };
		return inet_pton(AF_INET6, host + 1, &out->v6.sin6_addr) == 1;
	}
	out->v4 = (struct sockaddr_in){ AF_INET, port, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	return !strcmp(host, "localhost") || inet_pton(AF_INET, host, &out->v4.sin_addr) == 1;
}

int ks_address_parse(const char *text, struct ks_address *out, struct ks_error *err)
{
	const char *colon = strrchr(text, ':');
	KS_AUTO_FREE char *host =
		colon ? ks_strndup(text, (size_t)(colon - text)) : ks_strdup("localhost");
	uint64_t port;

	if (ks_parse_u64(colon ? colon + 1 : text, 10, &port) && port <= UINT16_MAX &&
	    parse_host(host, htons((uint16_t)port), out))
		return 0;
	return ks_fail(err, -EINVAL,
		       "'%s' is not of the form PORT, A.B.C.D:PORT or [IPV6]:PORT; to listen on "
		       "every interface, give 0.0.0.0:PORT",
		       text);
}

char *ks_address_text(const struct ks_address *address)
{
	char host[INET6_ADDRSTRLEN];

	if (address->any.sa_family == AF_INET)
		return ks_format("%s:%u",
				 inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host)),
				 ntohs(address->v4.sin_port));
	return ks_format("[%s]:%u", inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host)),
			 ntohs(address->v6.sin6_port));
}

bool ks_address_is_loopback(const struct ks_address *address)
{
	if (address->any.sa_family == AF_INET)
		return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	return !memcmp(&address->v6.sin6_addr, &in6addr_loopback, sizeof(in6addr_loopback));
}

int ks_address_listen(struct ks_address *address, struct ks_error *err)
{
	KS_AUTO_FREE char *text = ks_address_text(address);
	sa_family_t family = address->any.sa_family;
	socklen_t size = family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
	int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	/* Without SO_REUSEADDR a restart would have to wait out the old connections. */
	if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) &&
	    !bind(fd, &address->any, size) && !listen(fd, SOMAXCONN) &&
	    !getsockname(fd, &address->any, &size))
		return fd;

	int ret = ks_fail(err, ks_errno(),
			  "cannot listen on %s: %m; choose another address with --listen", text);

	ks_auto_close(&fd);
	return ret;
}
