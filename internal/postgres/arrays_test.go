package postgres_test

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
	"pgregory.net/rapid"

	"github.com/verifierd/verifierd/internal/postgres"
	"github.com/verifierd/verifierd/internal/testkit/must"
	"github.com/verifierd/verifierd/internal/testkit/pgtest"
)

func TestArraysAreEncodedAsPgxEncodesThem(t *testing.T) {
	pool := must.Get(postgres.Connect(t.Context(), pgtest.MigratedURL(t), 1))
	defer pool.Close()
	conn := must.Get(pool.Acquire(t.Context()))
	defer conn.Release()
	standard := pgtype.NewMap()
	rapid.Check(t, func(t *rapid.T) {
		blobs := rapid.SliceOf(rapid.OneOf(rapid.SliceOf(rapid.Byte()), rapid.Just[[]byte](nil))).Draw(t, "blobs")
		ids := rapid.SliceOf(rapid.Make[pgtype.UUID]()).Draw(t, "ids")
		for _, c := range []struct {
			oid   uint32
			value any
		}{{pgtype.ByteaArrayOID, blobs}, {pgtype.UUIDArrayOID, ids}, {pgtype.ByteaArrayOID, [][]byte(nil)}} {
			got := must.Get(conn.Conn().TypeMap().Encode(c.oid, pgtype.BinaryFormatCode, c.value, nil))
			want := must.Get(standard.Encode(c.oid, pgtype.BinaryFormatCode, c.value, nil))
			if !bytes.Equal(got, want) {
				t.Fatalf("%v: got %x, want %x", c.value, got, want)
			}
		}
		var back [][]byte
		must.Do(conn.QueryRow(t.Context(), "SELECT $1::bytea[]", blobs).Scan(&back))
		if !reflect.DeepEqual(back, blobs) {
			t.Fatalf("%v came back as %v", blobs, back)
		}
	})
}
