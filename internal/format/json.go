package format

type jsonDecoder struct{ Decoder }
