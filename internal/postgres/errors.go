package postgres

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/puddle/v2"
)

// readOnlyState is the SQLSTATE with which a standby refuses a write.
const readOnlyState = "25006"

// transientStates lists the SQLSTATE classes and codes of failures that may pass.
var transientStates = []string{
	"08", // connection exception, which is also how PgBouncer reports its own failures
	"40", // transaction rollback, such as a deadlock
	"53", // insufficient resources, such as a full disk
	"57", // operator intervention, such as a shutdown or a cancelled statement
	"58", // system error, such as failed I/O
	readOnlyState,
	"25P03", // idle_in_transaction_session_timeout
	"25P04", // transaction_timeout
	"55P03", // lock_not_available
}

// transientCauses lists the errors outside the server that a retry may cure.
var transientCauses = []error{
	context.Canceled, context.DeadlineExceeded,
	io.EOF, io.ErrUnexpectedEOF, net.ErrClosed,
	pgconn.ErrConnClosed, puddle.ErrClosedPool,
	errNotReplicated,
}

// IsTransient reports whether err is, or wraps, a failure that a retry may cure:
// the database could not be reached, was overloaded or read-only, or did not
// answer in time. It is false for nil, for a wrong statement and for a bad row.
func IsTransient(err error) bool {
	// Whatever the reason for a refused connection, an operator can put it right.
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return true
	}
	if _, ok := errors.AsType[*pgconn.PgError](err); ok {
		return hasState(err, transientStates...)
	}
	// JSON that was cut short wraps io.ErrUnexpectedEOF, just as a broken connection does.
	if _, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return false
	}
	// The net.Error interface would be too wide, since it also matches errors from files.
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return true
	}
	return pgconn.Timeout(err) || slices.ContainsFunc(transientCauses, func(cause error) bool { return errors.Is(err, cause) })
}

// BadData reports whether the server refused a statement because of the data in it.
// Nothing was committed, and the same statement might succeed with other rows.
func BadData(err error) bool {
	return hasState(err, "22", "23", "54") // a bad value, a violated constraint, or an exceeded limit
}

// LockTimedOut reports whether a transaction gave up waiting for a lock.
func LockTimedOut(err error) bool { return hasState(err, "55P03") }

// NoSuchTable reports whether a statement named a table that the database lacks.
func NoSuchTable(err error) bool { return hasState(err, "42P01") }

// hasState reports whether the server answered with one of these SQLSTATE classes or codes.
func hasState(err error, states ...string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc(states, func(state string) bool { return strings.HasPrefix(refusal.Code, state) })
}
