package main

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

const (
	sendBatchBytes = 1 << 20
	jsonSpace      = " \t\r\n"
	byteOrderMark  = "\xef\xbb\xbf"
)

// A splitter cuts JSON input into batches between rows, and leaves judging the
// rows to the gateway.
type splitter struct {
	source *bufio.Reader
	// live input is passed on as it comes, without waiting for a full batch.
	live                  bool
	targetBytes, maxBytes int
	// yield is told how many lines, or array elements, came before the batch.
	yield func(batch []byte, rowsBefore int) error
}

func splitJSON(source io.Reader, live bool, maxBytes int, yield func(batch []byte, rowsBefore int) error) error {
	s := splitter{live: live, targetBytes: min(sendBatchBytes, maxBytes), maxBytes: maxBytes, yield: yield}
	s.source = bufio.NewReader(source)
	if s.startsWith("\x1f\x8b") {
		plain, err := gzip.NewReader(s.source)
		if err != nil {
			return readFailure(err)
		}
		s.source, s.live = bufio.NewReader(plain), false
	}
	if s.startsWith(byteOrderMark) {
		_, _ = s.source.Discard(len(byteOrderMark)) // It has just been seen.
	}
	if s.firstByte() == '[' {
		return s.array()
	}
	return s.lines()
}

// startsWith looks no further than it must. A read error recurs at the next read.
func (s *splitter) startsWith(prefix string) bool {
	for n := 1; n <= len(prefix); n++ {
		if head, _ := s.source.Peek(n); string(head) != prefix[:n] {
			return false
		}
	}
	return true
}

// firstByte peeks past white space, and returns 0 if it finds nothing.
func (s *splitter) firstByte() byte {
	for n := 1; ; n++ {
		head, err := s.source.Peek(n)
		if err != nil {
			return 0
		}
		if len(bytes.TrimLeft(head[n-1:], jsonSpace)) > 0 {
			return head[n-1]
		}
	}
}

func readFailure(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("it ends too early, as if it was cut short or is still being written")
	}
	return err
}

// lines splits objects that follow one another, on one line each or on several.
func (s *splitter) lines() error {
	var pending []byte
	linesBefore, want := 0, s.targetBytes
	for {
		var err error
		pending, err = s.fill(pending, want)
		cut := len(pending)
		if err == nil {
			cut = lastRowStart(pending)
		} else if !errors.Is(err, io.EOF) {
			return readFailure(err)
		}
		if batch := pending[:cut]; len(bytes.TrimLeft(batch, jsonSpace)) > 0 {
			if err := s.yield(batch, linesBefore); err != nil {
				return err
			}
		}
		if err != nil {
			return nil
		}
		linesBefore += bytes.Count(pending[:cut], []byte("\n"))
		pending = pending[:copy(pending, pending[cut:])]
		if len(pending) >= s.maxBytes {
			return fmt.Errorf("the row at line %d does not end within the %d bytes that the gateway takes at once; write one JSON object a line", linesBefore+1, s.maxBytes)
		}
		want = min(max(s.targetBytes, 2*len(pending)), s.maxBytes)
	}
}

// fill extends pending to want bytes, or for live input by what has come.
func (s *splitter) fill(pending []byte, want int) ([]byte, error) {
	pending = slices.Grow(pending, want-len(pending))
	for len(pending) < want {
		n, err := s.source.Read(pending[len(pending):want])
		pending = pending[:len(pending)+n]
		if err != nil || s.live && n > 0 && pending[len(pending)-1] == '\n' {
			return pending, err
		}
	}
	return pending, nil
}

// lastRowStart returns the last offset in data, which starts with a row, at
// which another row may start; or 0. A line starts a row if it opens an object,
// is indented no further than the first, and is not the value that the text
// before it awaits.
func lastRowStart(data []byte) int {
	first := len(data) - len(bytes.TrimLeft(data, jsonSpace))
	indent := first - bytes.LastIndexByte(data[:first], '\n') - 1
	for end := len(data); ; {
		start := bytes.LastIndexByte(data[:end], '\n') + 1
		line := bytes.TrimLeft(data[start:end], " \t")
		before := bytes.TrimRight(data[:start], jsonSpace)
		opensRow := bytes.HasPrefix(line, []byte("{")) && end-start-len(line) <= indent &&
			(len(before) == 0 || !bytes.ContainsAny(before[len(before)-1:], "[,:"))
		switch {
		case opensRow && end == len(data)-1 && json.Valid(line):
			return len(data)
		case opensRow || start == 0:
			return start
		}
		end = start - 1
	}
}

// array splits one array into smaller ones.
func (s *splitter) array() error {
	bounded := &io.LimitedReader{R: s.source, N: int64(s.maxBytes)}
	decoder := json.NewDecoder(bounded)
	_, err := decoder.Token()
	var batch []byte
	var element json.RawMessage
	sent, read := 0, 0
	for ; err == nil && decoder.More(); read++ {
		if err = decoder.Decode(&element); err != nil {
			break
		}
		bounded.N = int64(s.maxBytes)
		if read > sent && len(batch)+len(element)+2 > s.targetBytes {
			if err := s.yieldArray(batch, sent); err != nil {
				return err
			}
			batch, sent = batch[:0], read
		}
		batch = append(append(batch, ','), element...)
	}
	if err == nil {
		err = endArray(decoder)
	}
	switch _, malformed := errors.AsType[*json.SyntaxError](err); {
	case err != nil && bounded.N == 0:
		return fmt.Errorf("element %d of the array is over the %d bytes that the gateway takes at once", read+1, s.maxBytes)
	case malformed: // Its text would quote the input.
		return fmt.Errorf("the array is not valid JSON after element %d", read)
	case err != nil:
		return readFailure(err)
	}
	return s.yieldArray(batch, sent)
}

// yieldArray sends elements that each follow a comma.
func (s *splitter) yieldArray(elements []byte, before int) error {
	if len(elements) == 0 {
		return nil
	}
	elements[0] = '['
	return s.yield(append(elements, ']'), before)
}

func endArray(decoder *json.Decoder) error {
	if _, err := decoder.Token(); errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	} else if err != nil {
		return err
	}
	switch _, err := decoder.Token(); {
	case err == nil:
		return errors.New("more follows the array; send one array, or one object a line")
	case !errors.Is(err, io.EOF):
		return err
	}
	return nil
}
