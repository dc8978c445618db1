# shellcheck shell=sh
# The start-up and the job loop that the lab's host and its guests share.

start_system() {
	/boot/busybox mkdir -p /busybox /proc /sys /dev /tmp /run /etc
	/boot/busybox --install -s /busybox
	export PATH=/busybox
	mount -t proc proc /proc
	mount -t sysfs sysfs /sys
	mount -t devtmpfs devtmpfs /dev
	ln -s /proc/self/fd /dev/fd
	ln -s fd/0 /dev/stdin
	ln -s fd/1 /dev/stdout
	ln -s fd/2 /dev/stderr
	chmod 1777 /tmp
	for module in /boot/*.ko; do
		[ ! -e "$module" ] || insmod "$module"
	done
}

# mount_share TAG FOLDER OPTIONS
mount_share() {
	mkdir -p "$2"
	if [ -e /boot/diskshare ]; then
		/boot/diskshare "$1" mount -t 9p "$1" "$2" \
			-o "trans=fd,rfdno=0,wfdno=0,aname=/proc/self/cwd/.,msize=65536,$3"
	else
		mount -t 9p -o "trans=virtio,version=9p2000.L,msize=262144,$3" "$1" "$2"
	fi
}

# serve_jobs FOLDER SHELL...
# Each line on the console, or on KEYBOARD, names a folder with a script.
# Its status appears last, and whole.
serve_jobs() {
	# Only a shell that waits reaps the orphans which fall to process 1.
	run_jobs "$@" <"${KEYBOARD:-/dev/console}" &
	wait
}

run_jobs() {
	jobs=$1
	shift
	stty -echo
	touch "$jobs/ready"
	while read -r name; do
		job=$jobs/$name
		(
			status=0
			"$@" "$job/script" </dev/null >>"$job/stdout" 2>>"$job/stderr" || status=$?
			echo "$status" >"$job/status.new"
			mv "$job/status.new" "$job/status"
		) &
	done
}
