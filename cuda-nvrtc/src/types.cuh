

#line 1 "<__cuda_core>"
// `types.rs` appends this file to the user's source. The blank lines above end the source's last
// line, even if that line ends in a backslash.
//
// The mangled symbol of an instance of `__ask` describes the types of one kernel, global or struct.
// `__ask` is never defined, so it adds nothing to the image. All names here are reserved
// identifiers, so that no macro in the user's source replaces them.
namespace __cuda_core {
template <class...> struct __row;
template <unsigned long...> struct __numbers;
template <unsigned long...> struct __offsets; // Those of a struct's fields.
struct __next; // Separates the fields of a row.

// The size of a type, or 0 if it has none.
template <class __T, class = void> struct __size { enum : unsigned long { __bytes = 0 }; };
template <class __T> struct __size<__T, decltype(void(sizeof(__T)))> {
    enum : unsigned long { __bytes = sizeof(__T) }; // A static constant would end up in the image.
};

// Builds the row for one type. __Data is __Whole itself, or the type that __Whole points to.
// __Element starts as __Data, and each specialisation below removes one array bound from it.
template <class __Whole, int __is_pointer = 0, class __Data = __Whole, class __Element = __Data>
struct __describe {
    typedef __row<__Whole, __next, __Element, __next, __numbers<__is_pointer, __is_enum(__Element),
        __size<__Data>::__bytes, __size<__Element>::__bytes> > __type;
};
template <class __W, int __p, class __D, class __E, unsigned long __n>
struct __describe<__W, __p, __D, __E[__n]> : __describe<__W, __p, __D, __E> {};
template <class __W, int __p, class __D, class __E>
struct __describe<__W, __p, __D, __E[]> : __describe<__W, __p, __D, __E> {};

template <class __T> struct __parameter : __describe<__T> {};
template <class __T> struct __parameter<__T*> : __describe<__T*, 1, __T> {};
template <class __T> struct __parameter<__T&> : __describe<__T&, 1, __T> {};
// A struct's field keeps the qualifiers of a pointer, whereas a parameter loses them.
template <class __T> struct __parameter<__T* const> : __parameter<__T*> {};
template <class __T> struct __parameter<__T* __restrict__> : __parameter<__T*> {};
template <class __T> struct __parameter<__T* const __restrict__> : __parameter<__T*> {};

// The first overload matches a kernel, and the second matches a global.
template <class... __T>
__device__ __row<typename __parameter<__T>::__type...>* __of(void (*)(__T...), int);
template <class __T> __device__ typename __describe<__T>::__type* __of(__T*, ...);
template <class> __global__ void __ask();
}
