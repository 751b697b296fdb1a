// Command demo starts verifierd, shows one accept and five rejections, and
// leaves a chain for you to verify yourself and a console to explore.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"golang.org/x/term"

	"github.com/verifierd/verifierd/internal/datadir"
)

func main() {
	program := flag.String("verifierd", "bin/verifierd", "the program to run")
	dir := flag.String("dir", "demo-files", "where to leave files")
	listen := flag.String("listen", "127.0.0.1:8080", "the address to serve on, if it is free")
	stay := flag.Bool("stay", term.IsTerminal(int(os.Stdout.Fd())), "keep the service running until Ctrl-C")
	flag.Parse()
	if err := run(*program, datadir.Dir(*dir), *listen, *stay); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(program string, files datadir.Dir, listen string, stay bool) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	fmt.Println("Starting verifierd, with a PostgreSQL of its own...")
	service, err := startService(ctx, program, files, listen)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, service.Stop()) }()
	if err := runStory(ctx, service, files); err != nil {
		return err
	}

	fmt.Printf("\nA chain that nobody has verified yet is in %s.\n", filepath.Clean(string(files))+"/")
	if stay {
		fmt.Print("In another terminal, from this directory, verify it twice:\n\n")
	} else {
		fmt.Printf("Start the service again:\n\n  %s serve --data-dir %s --listen %s\n\nThen verify it twice:\n\n",
			quote(program), quote(string(service.dir)), strings.TrimPrefix(service.URL, "http://"))
	}
	fmt.Printf("  curl -H \"Authorization: Bearer $(cat %s)\" -F %s -F %s %s/verify\n",
		quote(files.Path(tokenFile)), quote("bundle=@"+files.Path(bundleFile)), quote("output=@"+files.Path(outputFile)), service.URL)
	fmt.Printf("\nSee all this in the console, with tool traces, a join, a stream and more rejections:\n\n  %s/console\n\n", service.URL)
	fmt.Printf("Sign in with the token that this prints:\n\n  cat %s\n", quote(service.dir.Path(datadir.AdminToken)))
	if stay {
		fmt.Println("\nThe service is running. Ctrl-C stops it.")
		select {
		case <-ctx.Done():
		case <-service.Exited():
		}
	}
	return nil
}

var plainWord = regexp.MustCompile(`^[\w@=:./-]+$`)

// quote makes text one word for a shell.
func quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
