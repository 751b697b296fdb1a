package rig

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Usage is processor time so far. It comes from /proc, and is zero without that.
type Usage struct{ Server, PostgreSQL, Load time.Duration }

func (u *Usage) add(before, after Usage) {
	u.Server += after.Server - before.Server
	u.PostgreSQL += after.PostgreSQL - before.PostgreSQL
	u.Load += after.Load - before.Load
}

// Usage returns the time used by the server, the processes under it, and this one.
func (s *Server) Usage() Usage {
	pid := s.process.Process.Pid
	return Usage{Server: processorTime(pid), PostgreSQL: descendantsTime(pid), Load: processorTime(os.Getpid())}
}

// PeakMiB returns the most memory that the server has had resident.
func (s *Server) PeakMiB() int { return s.statusMiB("VmHWM:") }

// ResidentMiB returns the memory that it has resident now.
func (s *Server) ResidentMiB() int { return s.statusMiB("VmRSS:") }

func (s *Server) statusMiB(field string) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Process.Pid))
	_, value, _ := strings.Cut(string(status), field)
	var kib int
	_, _ = fmt.Sscan(value, &kib)
	return kib >> 10
}

// processorTime counts user and system time, that of children who have exited included.
func processorTime(pid int) (total time.Duration) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	for i := 11; i < min(15, len(fields)); i++ {
		ticks, _ := strconv.Atoi(fields[i])
		total += time.Duration(ticks) * 10 * time.Millisecond
	}
	return total
}

func descendantsTime(pid int) (total time.Duration) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/children", pid, thread.Name()))
		for field := range strings.FieldsSeq(string(children)) {
			child, _ := strconv.Atoi(field)
			total += processorTime(child) + descendantsTime(child)
		}
	}
	return total
}

// Processor describes the processor, and says whether it has the instructions that matter most here.
func Processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	field := func(name string) string {
		_, rest, _ := strings.Cut(string(info), "\n"+name+"\t")
		line, _, _ := strings.Cut(rest, "\n")
		return strings.TrimLeft(line, "\t: ")
	}
	flags := strings.Fields(field("flags"))
	return fmt.Sprintf("%s (%s, family %s, model %s; AVX-512 IFMA %t, SHA extensions %t)", cmp.Or(field("model name"), "an unknown processor"),
		runtime.GOARCH, field("cpu family"), field("model"), slices.Contains(flags, "avx512ifma"), slices.Contains(flags, "sha_ni"))
}
