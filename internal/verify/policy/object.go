package policy

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

// An objectType describes a receipt, or an object within one, to the type checker and to the
// interpreter.
type objectType struct {
	*types.Type
	members map[string]member
}

type member struct {
	typ *types.Type
	// get returns the member's value in an object's data, or nil if the member is absent.
	get func(data any) ref.Val
}

// objectTypes holds every object type, by name.
var objectTypes = map[string]*objectType{}

func defineObject(name string, members map[string]member) *objectType {
	t := &objectType{types.NewObjectType("verifierd." + name), members}
	objectTypes[t.TypeName()] = t
	return t
}

// memberOf defines a member of an object whose data is a *T.
func memberOf[T any](typ *types.Type, get func(*T) ref.Val) member {
	return member{typ, func(data any) ref.Val { return get(data.(*T)) }}
}

// A typeProvider adds the object types to CEL's own.
type typeProvider struct{ types.Provider }

func (p typeProvider) FindStructType(name string) (*types.Type, bool) {
	if t, found := objectTypes[name]; found {
		return types.NewTypeTypeWithParam(t.Type), true
	}
	return p.Provider.FindStructType(name)
}

func (p typeProvider) FindStructFieldNames(name string) ([]string, bool) {
	if t, found := objectTypes[name]; found {
		return slices.Sorted(maps.Keys(t.members)), true
	}
	return p.Provider.FindStructFieldNames(name)
}

func (p typeProvider) FindStructFieldType(name, field string) (*types.FieldType, bool) {
	if t, found := objectTypes[name]; found {
		m, found := t.members[field]
		return &types.FieldType{Type: m.typ}, found
	}
	return p.Provider.FindStructFieldType(name, field)
}

// An object is a value of an objectType. Unlike in a protocol buffer, an absent member has no
// default value: reading it is an error, so a rule cannot pass by accident.
type object struct {
	typ  *objectType
	data any
}

func (t *objectType) of(data any) ref.Val { return &object{t, data} }

// when is like of, for an object that may be absent.
func (t *objectType) when(present bool, data any) ref.Val {
	if !present {
		return nil
	}
	return t.of(data)
}

func (o *object) find(name ref.Val) ref.Val {
	text, _ := name.(types.String)
	if m, found := o.typ.members[string(text)]; found {
		return m.get(o.data)
	}
	return nil
}

// Get implements traits.Indexer.
func (o *object) Get(name ref.Val) ref.Val {
	if value := o.find(name); value != nil {
		return value
	}
	return types.NewErr("the member %v is absent", name)
}

// IsSet implements traits.FieldTester.
func (o *object) IsSet(name ref.Val) ref.Val { return types.Bool(o.find(name) != nil) }

// Equal compares two objects member by member.
func (o *object) Equal(value ref.Val) ref.Val {
	other, ok := value.(*object)
	if !ok || other.typ != o.typ {
		return types.False
	}
	for _, m := range o.typ.members {
		a := m.get(o.data)
		b := m.get(other.data)
		if (a == nil) != (b == nil) || a != nil && types.Equal(a, b) != types.True {
			return types.False
		}
	}
	return types.True
}

func (o *object) Type() ref.Type { return o.typ.Type }
func (o *object) Value() any     { return o }

func (o *object) ConvertToNative(to reflect.Type) (any, error) {
	return nil, fmt.Errorf("%s cannot be converted to %v", o.typ.TypeName(), to)
}

func (o *object) ConvertToType(to ref.Type) ref.Val {
	if to == types.TypeType {
		return o.typ.Type
	}
	return types.NewErr("%s cannot be converted to %s", o.typ.TypeName(), to.TypeName())
}
