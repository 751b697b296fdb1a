package postgres

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// registerArrays speeds up the two kinds of array that carry every commit's rows. pgx's own encoder
// allocates for each element, and grows its buffer in many small steps.
func registerArrays(_ context.Context, conn *pgx.Conn) error {
	useFastPlan(conn.TypeMap(), pgtype.ByteaArrayOID, arrayPlan[[]byte]{pgtype.ByteaOID, func(b *[]byte) []byte { return *b }})
	useFastPlan(conn.TypeMap(), pgtype.UUIDArrayOID, arrayPlan[pgtype.UUID]{pgtype.UUIDOID, func(id *pgtype.UUID) []byte {
		if !id.Valid {
			return nil
		}
		return id.Bytes[:]
	}})
	return nil
}

func useFastPlan[T any](types *pgtype.Map, oid uint32, plan arrayPlan[T]) {
	standard, _ := types.TypeForOID(oid) // pgx knows every built-in type.
	types.RegisterType(&pgtype.Type{Name: standard.Name, OID: oid, Codec: arrayCodec[T]{standard.Codec, plan}})
}

// An arrayCodec encodes a []T in binary with its plan, and leaves all else to pgx's codec.
type arrayCodec[T any] struct {
	pgtype.Codec
	plan arrayPlan[T]
}

func (c arrayCodec[T]) PlanEncode(types *pgtype.Map, oid uint32, format int16, value any) pgtype.EncodePlan {
	if _, ok := value.([]T); ok && format == pgtype.BinaryFormatCode {
		return c.plan
	}
	return c.Codec.PlanEncode(types, oid, format, value)
}

// An arrayPlan writes a slice in PostgreSQL's binary format for an array of one dimension.
type arrayPlan[T any] struct {
	elementOID uint32
	bytesOf    func(element *T) []byte // nil for NULL
}

func (p arrayPlan[T]) Encode(value any, buf []byte) ([]byte, error) {
	const (
		dimensions = 1
		lowerBound = 1
		nullLength = 0xFFFFFFFF
	)
	elements := value.([]T)
	size, hasNull := 0, uint32(0)
	for i := range elements {
		bytes := p.bytesOf(&elements[i])
		size += 4 + len(bytes)
		if bytes == nil {
			hasNull = 1
		}
	}
	header := [...]uint32{dimensions, hasNull, p.elementOID, uint32(len(elements)), lowerBound}
	buf = slices.Grow(buf, 4*len(header)+size)
	for _, word := range header {
		buf = binary.BigEndian.AppendUint32(buf, word)
	}
	for i := range elements {
		if bytes := p.bytesOf(&elements[i]); bytes == nil {
			buf = binary.BigEndian.AppendUint32(buf, nullLength)
		} else {
			buf = append(binary.BigEndian.AppendUint32(buf, uint32(len(bytes))), bytes...)
		}
	}
	return buf, nil
}
