// Package version reports which build of verifierd or attest is running.
package version

import "runtime/debug"

// override replaces the version that Go recorded. Release builds set it with
//
//	-ldflags "-X github.com/verifierd/verifierd/internal/cli/version.override=v1.2.3"
var override string

// String returns the version that the linker set, or else the module version that Go
// recorded in the binary. That is a tag, a pseudo-version that names the commit, or
// "(devel)" for a build without version control information.
func String() string {
	if override != "" {
		return override
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}
