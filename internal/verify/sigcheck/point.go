package sigcheck

import (
	"filippo.io/edwards25519"
	"filippo.io/edwards25519/field"
)

// point is the curve point (x/z, y/z) in extended coordinates, with t = xy/z. Its
// formulas are those of RFC 8032, section 5.1.4. They are complete, which means that
// they are correct for points of any order and never make z zero.
type point struct{ x, y, z, t field.Element }

// entry is an affine point, precomputed for addition. Its values are half of those
// in the RFC, which gives the same sum and saves doubling z.
type entry struct {
	halves [2]field.Element // (y+x)/2 and (y-x)/2, which negation swaps
	dxy    field.Element
	_      [8]byte // fills two cache lines, so that an entry never straddles three
}

const entryBytes = 128

var (
	oneHalf = fraction(1, 2)
	curveD  = new(field.Element).Negate(fraction(121665, 121666))
)

func fraction(numerator, denominator uint32) *field.Element {
	v := new(field.Element).One()
	return v.Mult32(v.Invert(v.Mult32(v, denominator)), numerator)
}

func (e *entry) setAffine(p *point) {
	e.halves[0].Multiply(e.halves[0].Add(&p.y, &p.x), oneHalf)
	e.halves[1].Subtract(&e.halves[0], &p.x)
	e.dxy.Multiply(e.dxy.Multiply(&p.x, &p.y), curveD)
}

func (p *point) setIdentity() {
	p.x.Zero()
	p.y.One()
	p.z.One()
	p.t.Zero()
}

func (p *point) set(q *edwards25519.Point) {
	x, y, z, t := q.ExtendedCoordinates()
	p.x, p.y, p.z, p.t = *x, *y, *z, *t
}

// setEntry sets p to q if negative is 0, and to -q if negative is 1.
func (p *point) setEntry(q *entry, negative uint8) {
	p.x.Subtract(&q.halves[negative&1], &q.halves[^negative&1])
	p.y.Add(&q.halves[0], &q.halves[1])
	p.z.One()
	p.t.Multiply(&p.x, &p.y)
}

// add adds q to p if negative is 0, and subtracts it if negative is 1. The
// sign picks operands by index, because a branch on it cannot be predicted.
func (p *point) add(q *entry, negative uint8) {
	var a, b, c, e, h field.Element
	var gf [2]field.Element
	same, other := negative&1, ^negative&1
	c.Multiply(&p.t, &q.dxy)
	a.Subtract(&p.y, &p.x)
	b.Add(&p.y, &p.x)
	a.Multiply(&a, &q.halves[other])
	b.Multiply(&b, &q.halves[same])
	gf[same].Add(&p.z, &c)
	gf[other].Subtract(&p.z, &c)
	e.Subtract(&b, &a)
	h.Add(&b, &a)
	p.z.Multiply(&gf[0], &gf[1])
	p.t.Multiply(&e, &h)
	p.x.Multiply(&e, &gf[1])
	p.y.Multiply(&gf[0], &h)
}

// double doubles p n times, for n > 0.
func (p *point) double(n int) {
	var a, b, c, e, f, g, h field.Element
	for range n {
		e.Add(&p.x, &p.y)
		a.Square(&p.x)
		b.Square(&p.y)
		c.Square(&p.z)
		e.Square(&e)
		h.Add(&a, &b)
		g.Subtract(&a, &b)
		c.Add(&c, &c)
		e.Subtract(&h, &e)
		f.Add(&c, &g)
		p.y.Multiply(&g, &h)
		p.x.Multiply(&e, &f)
		p.z.Multiply(&f, &g)
	}
	p.t.Multiply(&e, &h) // Doubling does not read t, so only the last one counts.
}

// makeAffine divides each point's x and y by its z, leaving z and t stale. It
// inverts only the product of all z, and recovers each inverse from that.
func makeAffine(points []point, scratch []field.Element) {
	var product, inverse field.Element
	product.One()
	for i := range points {
		scratch[i] = product
		product.Multiply(&product, &points[i].z)
	}
	product.Invert(&product)
	for i := len(points) - 1; i >= 0; i-- {
		p := &points[i]
		inverse.Multiply(&product, &scratch[i])
		product.Multiply(&product, &p.z)
		p.x.Multiply(&p.x, &inverse)
		p.y.Multiply(&p.y, &inverse)
	}
}

// encodeAffine returns the canonical encoding of a point after makeAffine.
func (p *point) encodeAffine() [32]byte {
	encoding := [32]byte(p.y.Bytes())
	if p.x.IsNegative() == 1 {
		encoding[31] |= 0x80
	}
	return encoding
}
