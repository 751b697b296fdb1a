package embedded

import "fmt"

// settings returns the server's settings. They are passed on the command line, where no
// configuration file can override them.
func settings(socketDir string, memory uint64) []string {
	bufferMB := min(max(memory/4>>20, 32), 1024)
	return []string{
		// Whoever reaches the socket is trusted, so nobody else may reach it.
		"listen_addresses=",
		"port=" + port,
		"unix_socket_directories=" + socketDir,
		"unix_socket_permissions=0700",
		"dynamic_shared_memory_type=mmap", // in the cluster, not the machine's /dev/shm

		"fsync=on",
		"full_page_writes=on",
		"synchronous_commit=on",

		fmt.Sprintf("shared_buffers=%dMB", bufferMB),
		fmt.Sprintf("wal_buffers=%dMB", max(bufferMB/16, 4)),
		"max_connections=200",
		"max_wal_size=4GB",
		"min_wal_size=512MB",
		"checkpoint_timeout=15min",
		"autovacuum_naptime=10s",
		"jit=off",

		// Statements and their parameters carry evidence and token hashes.
		"log_destination=stderr",
		"logging_collector=off",
		"log_line_prefix=",
		"log_error_verbosity=terse",
		"log_min_error_statement=panic",
		"log_parameter_max_length=0",
		"log_parameter_max_length_on_error=0",
	}
}
