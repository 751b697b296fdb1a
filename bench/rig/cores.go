package rig

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"

	"github.com/verifierd/verifierd/internal/testkit/must"
)

// SplitCores gives the first half of the cores to the processes that start
// starts, and keeps the rest for this one until rejoin. It needs Linux's taskset.
func SplitCores(start func()) (rejoin func()) {
	use := func(first, end int) {
		cores := fmt.Sprintf("%d-%d", first, end-1)
		must.Do(exec.Command("taskset", "--all-tasks", "--pid", "--cpu-list", cores, strconv.Itoa(os.Getpid())).Run())
		runtime.GOMAXPROCS(end - first)
	}
	all := runtime.NumCPU()
	use(0, all/2)
	start()
	use(all/2, all)
	fmt.Printf("the server and PostgreSQL have %d of the cores, and the load the rest\n", all/2)
	return func() { use(0, all) }
}
