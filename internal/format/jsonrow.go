package format

// span is a range of the batch.
type span struct{ start, end uint32 }

// rowScanner reads JSON objects as rows.
//
// Most senders write the same names in the same order in every row. So it keeps each field's lead, the bytes
// between the value before and its own, and while a row repeats the leads of the one before it has no name
// to scan, hash or check for repeats.
type rowScanner struct {
	scanner
	arena Arena
	row   Row
	leads []span // of the first len(leads) fields in row.Fields' array
	whole int    // how many fields the last row had if all its leads are kept, else -1
}

// forget drops the prediction.
func (r *rowScanner) forget() { r.leads, r.whole = r.leads[:0], -1 }

// scanRow reads the object that opens at i into r.row. On failure it names the field at fault, if any.
func (r *rowScanner) scanRow(i int) (end int, field []byte) {
	r.arena.Reset()
	r.keys.keys = r.keys.keys[:0]
	data, leads := r.data, r.leads
	fields := r.row.Fields[:len(leads)]
	i++
	n := 0
	for ; n < len(leads); n++ {
		lead := data[leads[n].start:leads[n].end]
		at := i + len(lead)
		if at >= len(data) || string(data[i:at]) != string(lead) || data[at] <= ' ' {
			break
		}
		f := &fields[n]
		if data[at] == '"' { // The commonest value of all is read without a call.
			if stop := asciiRun(data, at+1); stop < len(data) && data[stop] == '"' {
				f.Data, f.Type, f.Plain = data[at+1:stop:stop], String, true
				i = stop + 1
				continue
			}
		}
		if i = r.read(&f.Value, at, 1, &r.arena); i < 0 {
			return -1, f.Name
		}
	}
	r.row.Fields = fields[:n]
	if n == r.whole && i < len(data) && data[i] == '}' {
		return i + 1, nil
	}
	r.leads = leads[:n]
	if end, field = r.scanRest(i); end < 0 {
		r.forget()
	}
	return end, field
}

// scanRest reads the fields that were not predicted, and learns their leads.
func (r *rowScanner) scanRest(i int) (end int, field []byte) {
	predicted := len(r.row.Fields)
	for n, lead := range r.leads {
		for r.data[lead.start] != '"' {
			lead.start++
		}
		r.keys.keys = append(r.keys.keys, key{HashName(r.row.Fields[n].Name), lead.start})
	}
	for {
		leadStart := i
		var c byte
		if c, i = r.peek(i); c == '}' {
			break
		}
		if len(r.row.Fields) > 0 {
			if c != ',' {
				return r.fail(wantComma, i), nil
			}
			c, i = r.peek(i + 1)
		}
		if c != '"' {
			return r.fail(wantName, i), nil
		}
		start := i
		if i = r.str(i); i < 0 {
			return -1, nil
		}
		name := r.text(r.data[start:i], &r.arena)
		r.keys.keys = append(r.keys.keys, key{HashName(name), uint32(start)})
		if c, i = r.peek(i); c != ':' {
			return r.fail(wantColon, i), name
		}
		_, i = r.peek(i + 1)
		n := len(r.row.Fields)
		if !r.escapes && len(r.leads) == n { // A decoded name does not outlive its row.
			r.leads = append(r.leads, span{uint32(leadStart), uint32(i)})
		}
		r.row.Fields = append(r.row.Fields, Field{Name: name})
		if i = r.read(&r.row.Fields[n].Value, i, 1, &r.arena); i < 0 {
			return -1, name
		}
	}
	n := len(r.row.Fields)
	if repeat := r.keys.pop(r.data, 0); repeat >= 0 {
		return r.fail(duplicateKey, i), r.row.Fields[repeat].Name
	}
	if n != predicted || n != r.whole {
		r.row.Shape++
	}
	if r.whole = n; len(r.leads) < n {
		r.whole = -1
	}
	return i + 1, nil
}
