// Package must panics on an error. It is for tests and benchmarks.
package must

// Get returns value, unless err is set.
func Get[T any](value T, err error) T {
	Do(err)
	return value
}

// Do panics if err is set.
func Do(err error) {
	if err != nil {
		panic(err)
	}
}
