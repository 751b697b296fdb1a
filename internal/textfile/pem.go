package textfile

import "strings"

// pemLineEnds turns every line end, whether real or written as an escape, into a line feed.
var pemLineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n", `\r\n`, "\n", `\n`, "\n")

// CleanPEM undoes what pasting PEM into YAML, JSON or an env file does to it, so that
// encoding/pem can read it. It removes the indentation and the quotes around each line, and
// restores the line ends.
func CleanPEM(text []byte) []byte {
	lines := strings.Split(pemLineEnds.Replace(string(text)), "\n")
	for i, line := range lines {
		lines[i] = strings.Trim(line, " \t\r\"'")
	}
	return []byte(strings.Join(lines, "\n"))
}
